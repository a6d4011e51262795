#pragma once

// The kernel's header defines the socket addresses itself unless libc's come first.
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <cstdint>
#include <string_view>

#include "pmd/ipc/control/channel.h"

// An open rdma_cm file is one end of a socket pair whose other end the engine holds. The engine
// keeps it readable while events are pending, and sees when its last copy is closed. Commands go
// over the control connection with the file attached, so any process that has it can use it.
namespace uroce::pmd {

// The reply carries the new file.
struct OpenCmFile {
  static constexpr uint16_t kType = kCmMessages;
  using Reply = Empty;
};

// What a process has to know of an id, to wind it up if the engine goes.
struct CmIdSummary {
  static constexpr uint32_t kNone = UINT32_MAX;

  uint64_t context = 0;
  uint32_t number = kNone;
  uint32_t events_reported = 0;
  uint32_t exists = 0;
  uint32_t has_device = 0;
};

// A command of <rdma/rdma_user_cm.h>. The request's text is what follows the command's header.
// SET_OPTION's value comes after that, and MIGRATE_ID attaches the old file as well.
struct RunCmCommand {
  static constexpr uint16_t kType = kCmMessages + 1;
  uint32_t command = 0;
  uint16_t input_bytes = 0;
  uint16_t response_bytes = 0;

  // Its text is the response, and then any packed explanations for the program's log.
  struct Reply {
    int32_t error = 0;
    uint32_t response_bytes = 0;
    CmIdSummary id;  // The one that the command was about, as it is now.
  };
};

// The reply's text has a line for each rdma_cm listener, as many as fit: "tcp 0.0.0.0:7174 pid 42".
struct ListCmListeners {
  static constexpr uint16_t kType = kCmMessages + 2;
  using Reply = Empty;
  uint8_t host = 0;
};

inline constexpr uint32_t kMaxCmInputBytes = 1024;
inline constexpr uint32_t kMaxCmOptionBytes = 1024;

// Fields that an older librdmacm doesn't send are zero.
template <typename Command>
Command ParseCmCommand(std::string_view input) {
  Command command{};
  input.copy(reinterpret_cast<char*>(&command), sizeof command);
  return command;
}

}  // namespace uroce::pmd

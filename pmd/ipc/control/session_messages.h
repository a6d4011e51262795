#pragma once

#include <array>
#include <cstdint>

#include "pmd/ipc/control/channel.h"
#include "pmd/ipc/control/device_state.h"
#include "roce/counters.h"

// What the `uroce` command asks of an engine.
namespace uroce::pmd::session {

// A new engine inherits its bound socket, and a channel to the command that started it. It stays
// for as long as that channel is open.
inline constexpr int kListenerFd = 3;
inline constexpr int kLauncherFd = 4;

// The one request on the launcher's channel. Text: the settings. A refusal's text is for the user,
// and its errno is EADDRINUSE if something else has the port.
struct Launch {
  static constexpr uint16_t kType = kSessionMessages;
  using Reply = Empty;
};

// Text: the settings. Descriptor: a memory file that holds the engine's standard error.
struct EngineState {
  pid_t pid = 0;
  uint32_t runs = 0;
  uint32_t users = 0;
  bool held = false;
  bool lingering = false;
  std::array<char, 128> root{};  // The runtime folder.
};

struct Describe {
  static constexpr uint16_t kType = kSessionMessages + 1;
  using Reply = EngineState;
};

// Keeps the engine for as long as this connection is open or, with `hold`, until Stop.
// Text: the settings that were given. EEXIST: they contradict the engine's, as the text says.
// Descriptor, with `hold` and a log: that file, which the engine keeps reserved.
// A lingering engine that has other settings exits instead of answering.
struct Join {
  static constexpr uint16_t kType = kSessionMessages + 2;
  using Reply = EngineState;
  uint8_t hold = 0;
};

// Text: why the capture is incomplete, if it is. An engine that is stopped sends this to every run.
struct Farewell {
  bool exits = false;  // Its files are gone, and its port and name are free.
};

struct Leave {
  static constexpr uint16_t kType = kSessionMessages + 3;
  using Reply = Farewell;
  uint8_t command_ran = 0;  // If so, even an empty capture replaces an earlier one.
};

struct Stop {
  static constexpr uint16_t kType = kSessionMessages + 4;
  using Reply = Farewell;
  uint8_t only_if_lingering = 0;
};

// ENODEV past the last device.
struct GetDevice {
  static constexpr uint16_t kType = kSessionMessages + 5;
  using Reply = DeviceState;
  uint32_t index = 0;
};

struct GetCounters {
  static constexpr uint16_t kType = kSessionMessages + 6;
  using Reply = roce::Counters;
};

}  // namespace uroce::pmd::session

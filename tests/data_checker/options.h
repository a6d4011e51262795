#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>

namespace uroce::tests {

enum class Mode : uint8_t { kMixed, kBulk, kExit, kAtomics, kSharedXrc };
enum class Spoil : uint8_t { kNothing, kPayload, kGuard };

// What to run. The client sends it to the server, so both need the same byte order.
struct Workload {
  Mode mode = Mode::kMixed;
  ibv_qp_type transport = IBV_QPT_RC;
  ibv_wr_opcode operation = IBV_WR_RDMA_READ;
  Spoil spoil = Spoil::kNothing;
  uint64_t seed = 1;
  uint32_t mtu = 1024;
  uint32_t size = 32768;
  uint32_t count = 1000;
  uint32_t processes = 4;
  uint8_t ack_timeout = 14;
  bool srq = false;
  bool windows = false;
  bool both_ways = false;
  bool stopped_peer = false;
  bool no_fences = false;
  bool no_empty = false;
  bool no_invalidate_flag = false;

  bool reliable() const { return transport == IBV_QPT_RC || transport == IBV_QPT_XRC_SEND; }
};

struct Options {
  std::string server;  // Empty in the server itself.
  std::string device;
  uint8_t gid_index = 1;
  uint16_t tcp_port = 18600;
  uint32_t patience_seconds = 60;
  Workload workload;

  bool is_server() const { return server.empty(); }
};

// Ends the process on a bad command line, and after --help.
Options ParseOptions(int argc, char** argv);
// Ends the process if a value is out of range or the values don't go together.
void Validate(const Workload& workload);

}  // namespace uroce::tests

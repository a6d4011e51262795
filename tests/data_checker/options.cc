#include "tests/data_checker/options.h"

#include <getopt.h>

#include <bit>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <vector>

#include "tests/data_checker/failure.h"

namespace uroce::tests {
namespace {

constexpr uint32_t kMaxBulkSize = 1u << 31;
constexpr uint32_t kMaxMixedSize = 1u << 24;
constexpr uint32_t kMaxCount = 10'000'000;
constexpr uint32_t kMaxProcesses = 64;

constexpr char kIntroduction[] =
    R"(Usage: uroce-data-checker [OPTIONS]          waits for one client
       uroce-data-checker [OPTIONS] SERVER   runs a workload with that server

Moves seeded data through plain verbs on any RoCE device and checks every byte. Exits with 0 only
if all of it is right. The server takes the workload, which is --mode and below, from its client.

Modes:
  mixed       Every operation of the transport, both ways. UC and UD need a path without loss.
  bulk        Messages of exactly --size bytes.
  exit        A new process receives each message and exits at once.
  atomics     Several pairs of processes count on one shared word.
  shared-xrc  One XRC target feeds two processes after its creator has exited.

Options:
)";

using Setter = std::function<void(const char* name, const char* text)>;

struct Flag {
  const char* name;
  const char* value;  // Null for a switch.
  const char* help;
  Setter set;
};

template <typename T>
Setter Number(T& field) {
  return [&field](const char* name, const char* text) {
    const char* end = text + std::strlen(text);
    const std::from_chars_result result = std::from_chars(text, end, field);
    if (result.ec != std::errc() || result.ptr != end) {
      Fail("--%s takes a whole number up to %s, not '%s'", name,
           std::to_string(std::numeric_limits<T>::max()).c_str(), text);
    }
  };
}

template <typename T>
Setter Choice(T& field, const std::vector<std::pair<const char*, T>>& choices) {
  return [&field, choices](const char* name, const char* text) {
    for (const auto& [word, value] : choices) {
      if (std::strcmp(word, text) != 0) continue;
      field = value;
      return;
    }
    Fail("--%s cannot be '%s': --help lists its values", name, text);
  };
}

Setter Switch(bool& field) {
  return [&field](const char*, const char*) { field = true; };
}

std::vector<Flag> FlagsFor(Options& options) {
  Workload& work = options.workload;
  return {
      {"device", "NAME", "RDMA device (the first)",
       [&options](const char*, const char* text) { options.device = text; }},
      {"gid-index", "N", "source GID (1)", Number(options.gid_index)},
      {"port", "N", "TCP port for the set-up (18600)", Number(options.tcp_port)},
      {"patience", "SECONDS", "longest wait for any step (60)", Number(options.patience_seconds)},
      {"mode", "MODE", "see above (mixed)",
       Choice(work.mode, {{"mixed", Mode::kMixed},
                          {"bulk", Mode::kBulk},
                          {"exit", Mode::kExit},
                          {"atomics", Mode::kAtomics},
                          {"shared-xrc", Mode::kSharedXrc}})},
      {"transport", "T", "rc, uc, ud or xrc (rc)",
       Choice(work.transport, {{"rc", IBV_QPT_RC},
                               {"uc", IBV_QPT_UC},
                               {"ud", IBV_QPT_UD},
                               {"xrc", IBV_QPT_XRC_SEND}})},
      {"seed", "N", "picks the operations and the data (1)", Number(work.seed)},
      {"mtu", "BYTES", "path MTU, 256 to 4096 (1024)", Number(work.mtu)},
      {"size", "BYTES", "largest message: up to 16 MiB, in bulk 2 GiB (32768)", Number(work.size)},
      {"count", "N", "operations of each sender (1000)", Number(work.count)},
      {"ack-timeout", "N", "4.096 us times 2^N (14)", Number(work.ack_timeout)},
      {"srq", nullptr, "receive through a shared receive queue", Switch(work.srq)},
      {"windows", nullptr, "mixed, rc: use and invalidate memory windows", Switch(work.windows)},
      {"no-fences", nullptr, "mixed: don't pass on fetched data, which takes a fence",
       Switch(work.no_fences)},
      {"no-empty", nullptr, "mixed: give every message a byte at least", Switch(work.no_empty)},
      {"no-invalidate-flag", nullptr, "windows: accept a receive that lacks IBV_WC_WITH_INV",
       Switch(work.no_invalidate_flag)},
      {"spoil", "WHAT", "mixed: change a payload or guard byte, to see the check fail",
       Choice(work.spoil, {{"payload", Spoil::kPayload}, {"guard", Spoil::kGuard}})},
      {"operation", "OP", "bulk: read, write or send (read)",
       Choice(work.operation,
              {{"read", IBV_WR_RDMA_READ}, {"write", IBV_WR_RDMA_WRITE}, {"send", IBV_WR_SEND}})},
      {"both-ways", nullptr, "bulk: the server does the same at once", Switch(work.both_ways)},
      {"stopped-peer", nullptr, "bulk: meanwhile each side writes to a stopped process",
       Switch(work.stopped_peer)},
      {"processes", "N", "atomics: processes on each side, up to 64 (4)", Number(work.processes)},
  };
}

[[noreturn]] void PrintHelp(const std::vector<Flag>& flags) {
  std::fputs(kIntroduction, stdout);
  for (const Flag& flag : flags) {
    const std::string usage = std::string(flag.name) + " " + (flag.value ? flag.value : "");
    std::printf("  --%-20s %s\n", usage.c_str(), flag.help);
  }
  std::exit(EXIT_SUCCESS);
}

void CheckRange(const char* name, uint32_t value, uint32_t low, uint32_t high) {
  if (value < low || value > high) Fail("--%s must be from %u to %u here", name, low, high);
}

}  // namespace

Options ParseOptions(int argc, char** argv) {
  Options options;
  const std::vector<Flag> flags = FlagsFor(options);
  std::vector<option> table;
  table.reserve(flags.size() + 2);
  for (const Flag& flag : flags) {
    table.push_back({flag.name, flag.value ? required_argument : no_argument});
  }
  table.push_back({"help", no_argument, nullptr, 'h'});
  table.push_back({});

  int index = 0;
  for (int code = 0; (code = getopt_long(argc, argv, "h", table.data(), &index)) != -1;) {
    if (code == 'h') PrintHelp(flags);
    if (code != 0) Fail("--help lists the options");
    flags[index].set(flags[index].name, optarg);
  }
  if (argc - optind > 1) Fail("name one server at most");
  if (optind < argc) options.server = argv[optind];
  CheckRange("patience", options.patience_seconds, 1, 86400);
  Validate(options.workload);
  return options;
}

void Validate(const Workload& workload) {
  const bool mixed = workload.mode == Mode::kMixed;
  CheckRange("size", workload.size, 1, workload.mode == Mode::kBulk ? kMaxBulkSize : kMaxMixedSize);
  CheckRange("count", workload.count, 1, kMaxCount);
  CheckRange("processes", workload.processes, 1, kMaxProcesses);
  CheckRange("ack-timeout", workload.ack_timeout, 0, 31);
  CheckRange("mtu", workload.mtu, 256, 4096);
  if (!std::has_single_bit(workload.mtu)) Fail("--mtu must be a power of two");
  if (!mixed && !workload.reliable()) Fail("only --mode mixed runs on uc and ud");
  if (!mixed && workload.spoil != Spoil::kNothing) Fail("--spoil needs --mode mixed");
  if (workload.windows && !(mixed && workload.transport == IBV_QPT_RC)) {
    Fail("--windows needs --mode mixed and --transport rc");
  }
  if ((workload.both_ways || workload.stopped_peer) && workload.mode != Mode::kBulk) {
    Fail("--both-ways and --stopped-peer need --mode bulk");
  }
}

}  // namespace uroce::tests

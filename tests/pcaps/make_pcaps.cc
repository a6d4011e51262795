// Writes the captures of pcaps/ into a folder, from runs on the simulated fabric.

#include <cstdio>
#include <memory>
#include <numeric>

#include "capture_file/writer.h"
#include "tests/testbed/testbed.h"

namespace uroce::sim {
namespace {

using enum roce::SendOpcode;
using roce::QpType;

struct Work {
  roce::SendOpcode opcode;
  uint32_t length;
};

struct Scenario {
  std::string name;
  std::vector<Work> work;
  QpType type = QpType::kRc;
  bool ipv6 = false;
  uint32_t first_psn = 100;
  bool late_receives = false;
  std::vector<std::string> faults{};
  bool wrong_key = false;
};

std::vector<Scenario> Scenarios() {
  return {
      {"rc-send", {{kSend, 600}, {kSendImmediate, 13}}},
      {"rc-write", {{kWrite, 600}, {kWriteImmediate, 0}}},
      {"rc-write-long", {{kWrite, 2048}}},
      {"rc-atomic-write", {{kAtomicWrite, 0}}},
      {"rc-flush", {{kWrite, 64}, {kFlush, 0}}},
      {.name = "rc-access-error", .work = {{kWrite, 8}, {kWrite, 8}}, .wrong_key = true},
      {"rc-read", {{kRead, 600}, {kRead, 8}}},
      {"rc-atomic", {{kFetchAdd, 8}, {kCompareSwap, 8}}},
      {.name = "rc-ipv6-psn-wrap", .work = {{kWrite, 900}}, .ipv6 = true, .first_psn = 0xFFFFFE},
      {.name = "rc-rnr", .work = {{kSend, 64}}, .late_receives = true},
      {.name = "rc-write-loss", .work = {{kWrite, 1500}}, .faults = {"loss,packet=5"}},
      {.name = "rc-read-loss",
       .work = {{kRead, 1500}},
       .faults = {"loss,op=read-response,packet=5"}},
      {"uc-send", {{kSend, 600}}, QpType::kUc},
      {"uc-write", {{kWriteImmediate, 600}}, QpType::kUc},
      {"ud-send", {{kSend, 64}}, QpType::kUd},
  };
}

// Returns whether the work ended as it should.
bool Play(const Scenario& scenario, const Testbed::Tap& tap) {
  constexpr uint32_t kBufferBytes = 2048;
  constexpr uint8_t kGlobalVisibility = 1;
  constexpr uint32_t kQueueKey = 0x11111111;
  Testbed testbed({.faults = scenario.faults, .ipv6 = scenario.ipv6}, tap);
  Endpoint requester(testbed.PlaceOn(0), scenario.type, kBufferBytes);
  Endpoint responder(testbed.PlaceOn(1), scenario.type, kBufferBytes);
  for (Endpoint* end : {&requester, &responder}) {
    std::iota(end->buffer().begin(), end->buffer().end(), uint8_t{0});
  }
  roce::QpAttributes attributes = kTypicalAttributes;
  attributes.path_mtu = roce::kMinPathMtu;
  attributes.send_psn = roce::Psn(scenario.first_psn);
  attributes.queue_key = kQueueKey;
  if (!Connect(requester, responder, attributes).empty()) return false;

  roce::SendRequest request{.flags = roce::kSignaled,
                            .flush = kGlobalVisibility,
                            .immediate_or_key = 0x12345678,
                            .remote_address = Endpoint::kBufferAddress,
                            .rkey = responder.key() + (scenario.wrong_key ? 1 : 0),
                            .flush_length = 64,
                            .swap_or_add = 1,
                            .remote_qp = responder.qp().config().number,
                            .queue_key = kQueueKey};
  if (scenario.type == QpType::kUd) request.path = std::make_shared<roce::Path>(requester.path());
  for (const Work& work : scenario.work) {
    request.opcode = work.opcode;
    requester.qp().PostSend(request, std::array{requester.Range(0, work.length)});
    if (scenario.late_receives) testbed.RunUntilQuiet(std::chrono::microseconds(20));
    responder.qp().PostReceive(0, std::array{responder.Range(0, kBufferBytes)});
  }
  testbed.RunUntilQuiet(std::chrono::seconds(1));
  size_t succeeded = 0;
  while (const auto completion = requester.Poll()) {
    if (completion->status == roce::WorkStatus::kSuccess) ++succeeded;
  }
  return succeeded == (scenario.wrong_key ? 0 : scenario.work.size());
}

// Returns what went wrong, or nothing.
std::string Record(const Scenario& scenario, const std::string& file) {
  capture_file::Writer capture(file, capture_file::Format::kPcap);
  const bool succeeded = Play(scenario, [&capture](roce::Time time, roce::Bytes frame) {
    capture.Add(time.time_since_epoch(), frame);
  });
  if (!succeeded) return "the work of " + scenario.name + " did not succeed";
  return std::string(capture.Flush().message());
}

}  // namespace
}  // namespace uroce::sim

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    std::fputs("usage: make_pcaps FOLDER\n", stderr);
    return 2;
  }
  for (const uroce::sim::Scenario& scenario : uroce::sim::Scenarios()) {
    const std::string error = Record(scenario, argv[1] + ("/" + scenario.name + ".pcap"));
    if (error.empty()) continue;
    std::fprintf(stderr, "make_pcaps: %s\n", error.c_str());
    return 1;
  }
  return 0;
}

// Specs of the fault language, one a line, parsed and then let loose on a few messages. The whole
// input also goes to each reader of a quantity.

#include "absl/strings/str_split.h"
#include "roce/units.h"
#include "tests/fuzz/fuzzers.h"
#include "tests/testbed/testbed.h"

namespace uroce::fuzz {
namespace {

void ReadAsQuantities(const std::string& text) {
  const double share = roce::ParseShare(text).value;
  Require(share >= 0 && share <= 1, "a share is not from 0 to 1");
  Require(roce::ParseRate(text).value >= 0 && roce::ParseNumber(text).value >= 0 &&
              roce::ParseDuration(text).value.count() >= 0 &&
              roce::ParseBytes(text).value <= INT64_MAX,
          "a quantity is negative");
}

// The engine sets a timer for each change, so one that does not move on would make it spin.
void WalkWindow(const faults::Window& window) {
  roce::Duration age{};
  for (int changes = 0; changes < 4; ++changes) {
    const std::optional<roce::Duration> next = window.NextChange(age);
    if (!next) return;
    Require(*next > age, "a fault's window stands still");
    age = *next;
  }
}

void SendThrough(const std::vector<std::string>& specs) {
  constexpr uint32_t kBytes = 2500;
  sim::Testbed testbed({.faults = specs});
  sim::Endpoint a(testbed.PlaceOn(0), roce::QpType::kRc, kBytes);
  sim::Endpoint b(testbed.PlaceOn(1), roce::QpType::kRc, kBytes);
  Require(Connect(a, b).empty(), "two QPs could not be connected");
  for (const roce::SendOpcode opcode : {roce::SendOpcode::kWrite, roce::SendOpcode::kRead}) {
    a.qp().PostSend({.opcode = opcode, .remote_address = b.kBufferAddress, .rkey = b.key()},
                    {{a.Range(0, kBytes)}});
  }
  Require(testbed.RunUntilQuiet(std::chrono::hours(24)), "the traffic never ended");
}

}  // namespace

bool FuzzFaults(Input input) {
  const std::string text = input.Rest();
  ReadAsQuantities(text);
  const std::vector<std::string> specs = absl::StrSplit(text, '\n');
  const absl::StatusOr<faults::Faults> parsed = faults::ParseFaults(specs);
  if (!parsed.ok()) return false;
  for (const faults::Fault& fault : *parsed) {
    Require(fault.probability >= 0 && fault.probability <= 1, "a probability is not from 0 to 1");
    WalkWindow(fault.limits.window);
  }
  SendThrough(specs);
  return true;
}

Seeds FaultSeeds() {
  return {"loss=5%,burst=8,op=ack+write-first,dir=tx,qp=17-18,after=2us",
          "duplicate=0.5,reorder=1/3,by=20us\ncorrupt=100ppm,packet=2+4-,retry=0-1",
          "delay=2ms,jitter=500us,ip=192.0.2.2+::1",
          "rate=1.5 GB/s,queue=256KiB,mark=1KB\necn=10%",
          "blackhole=1500,for=100ms,every=1s\npartition,process=server+42",
          "link-down,device=uroce1\nrnr\nqp-error=0.1%\nfatal,after=1h",
          "fail=ibv_reg_mr,errno=EINVAL,call=0x3-5",
          "status=REM_OP_ERR,at=post_send,site=5f3a90c3\npause=5ms,at=rdma_accept,process=a:2",
          "kill,link-down,at=poll_cq,call=2\nloss,op=cm-rtu"};
}

}  // namespace uroce::fuzz

#include <cinttypes>
#include <cstdio>

#include "tests/data_checker/failure.h"
#include "tests/data_checker/modes.h"

namespace uroce::tests {
namespace {

constexpr uint64_t kGreeting = 0x7572'6f63'6500'0000 + sizeof(Workload);

void Run(Options options) {
  const Rendezvous rendezvous(options);
  const ControlSocket control = rendezvous.Meet();
  if (control.Exchange(kGreeting) != kGreeting) Fail("the peer is not this version of the checker");
  if (options.is_server()) {
    options.workload = control.Receive<Workload>();
    Validate(options.workload);
  } else {
    control.Send(options.workload);
  }
  switch (options.workload.mode) {
    case Mode::kMixed:
      RunMixed(options, control);
      break;
    case Mode::kBulk:
      RunBulk(options, control);
      break;
    case Mode::kExit:
      RunExit(options, control);
      break;
    case Mode::kAtomics:
      RunAtomics(options, control, rendezvous);
      break;
    case Mode::kSharedXrc:
      RunSharedXrc(options, control);
      break;
    default:
      Fail("the client asked for an unknown mode");
  }
  control.Barrier();
  std::printf("every byte is right (seed %" PRIu64 ")\n", options.workload.seed);
}

}  // namespace
}  // namespace uroce::tests

int main(int argc, char** argv) { uroce::tests::Run(uroce::tests::ParseOptions(argc, argv)); }

#include <cstdlib>

#include "tests/data_checker/endpoint.h"
#include "tests/data_checker/failure.h"
#include "tests/data_checker/modes.h"
#include "tests/verbs/support/child.h"

// If the ACK of a process's last message is lost, nobody is left to answer the retry. Hardware then
// fails the send, so on a lossy path only a device that answers for closed QPs passes this mode.

namespace uroce::tests {
namespace {

int ReceiveAndExit(const Options& options, const ControlSocket& control, uint64_t message) {
  const Pages pages(options.workload.size);
  control.Barrier();
  Endpoint endpoint(options, pages.bytes());
  endpoint.Connect(control);
  ibv_sge piece = endpoint.Piece(0, options.workload.size);
  endpoint.PostReceive(message, {&piece, 1});
  control.Barrier();
  endpoint.Await(control);
  CheckPattern(pages.bytes(), options.workload.seed + message, "the message");
  // Every other process leaves without destroying anything.
  if (message % 2 == 0) std::_Exit(EXIT_SUCCESS);
  return EXIT_SUCCESS;
}

void SendOne(const Options& options, const ControlSocket& control, uint64_t message) {
  const Pages pages(options.workload.size);
  FillPattern(pages.bytes(), options.workload.seed + message);
  Endpoint endpoint(options, pages.bytes());
  control.Barrier();  // Seeded faults repeat only if QPs are made in the same order.
  endpoint.Connect(control);
  control.Barrier();
  ibv_sge piece = endpoint.Piece(0, options.workload.size);
  endpoint.Post(endpoint.Request(IBV_WR_SEND, {&piece, 1}, 0));
  endpoint.Await(control);
}

}  // namespace

void RunExit(const Options& options, const ControlSocket& control) {
  for (uint32_t message = 0; message < options.workload.count; ++message) {
    if (options.is_server()) {
      Child receiver([&] { return ReceiveAndExit(options, control, message); });
      CheckEqual(receiver.Wait(), 0, "a receiver's exit status");
    } else {
      SendOne(options, control, message);
    }
  }
}

}  // namespace uroce::tests

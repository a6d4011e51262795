#include <algorithm>
#include <cinttypes>
#include <list>

#include "tests/data_checker/endpoint.h"
#include "tests/data_checker/failure.h"
#include "tests/data_checker/modes.h"
#include "tests/verbs/support/child.h"

// Each server process registers the same shared word, and each client process raises it by one
// `count` times. If every increment ran once and atomically, each value was returned exactly once.

namespace uroce::tests {
namespace {

constexpr uint32_t kCounterBytes = sizeof(uint64_t);
constexpr uint32_t kBurst = 16;

void Serve(const Options& options, const ControlSocket& control, Bytes word) {
  Endpoint endpoint(options, word);
  endpoint.Connect(control);
  control.Barrier();
}

// Takes turns between a burst of additions and a compare-and-swap, which counts only if it wins.
void Count(const Options& options, const ControlSocket& control, std::span<uint64_t> seen) {
  const Pages pages(kBurst * kCounterBytes);
  const uint64_t* results = pages.As<uint64_t>();
  Endpoint endpoint(options, pages.bytes());
  endpoint.Connect(control);
  const auto post = [&](ibv_wr_opcode opcode, size_t slot, uint64_t operand) {
    ibv_sge piece = endpoint.Piece(slot * kCounterBytes, kCounterBytes);
    ibv_send_wr request = endpoint.Request(opcode, {&piece, 1}, 0);
    request.wr.atomic.compare_add = operand;
    request.wr.atomic.swap = operand + 1;
    endpoint.Post(request);
  };
  for (size_t done = 0; done < seen.size();) {
    const size_t burst = std::min<size_t>(kBurst, seen.size() - done);
    for (size_t slot = 0; slot < burst; ++slot) post(IBV_WR_ATOMIC_FETCH_AND_ADD, slot, 1);
    for (size_t slot = 0; slot < burst; ++slot) {
      endpoint.Await(control);
      seen[done++] = results[slot];
    }
    if (done == seen.size()) break;
    const uint64_t guess = seen[done - 1] + 1;
    post(IBV_WR_ATOMIC_CMP_AND_SWP, 0, guess);
    endpoint.Await(control);
    if (results[0] == guess) seen[done++] = guess;
  }
  control.Barrier();
}

}  // namespace

void RunAtomics(const Options& options, const ControlSocket& control,
                const Rendezvous& rendezvous) {
  const size_t count = options.workload.count;
  const size_t total = count * options.workload.processes;
  const Pages shared(options.is_server() ? kCounterBytes : total * kCounterBytes,
                     Pages::kSharedWithChildren);
  const std::span values(shared.As<uint64_t>(), shared.bytes().size() / kCounterBytes);
  std::list<Child> children;
  for (size_t process = 0; process < options.workload.processes; ++process) {
    const ControlSocket pair = rendezvous.Meet();
    children.emplace_back([&] {
      options.is_server() ? Serve(options, pair, shared.bytes())
                          : Count(options, pair, values.subspan(process * count, count));
      return 0;
    });
  }
  for (Child& child : children) CheckEqual(child.Wait(), 0, "a process's exit status");
  control.Barrier();
  if (options.is_server()) {
    CheckEqual(values[0], total, "the shared word");
    return;
  }
  std::ranges::sort(values);
  for (size_t value = 0; value < total; ++value) {
    CheckEqual(values[value], value, "the next value that an atomic returned");
  }
}

}  // namespace uroce::tests

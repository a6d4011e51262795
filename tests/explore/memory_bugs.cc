// Bugs that only a sanitizer sees.

#include <cstdio>

#include "tests/bugs/frame.h"

namespace uroce::tests {
namespace {

struct Connection {
  int number = 7;
  Owned<ibv_pd> pd;
};

void UseAfterFree(bool fixed) {
  const Owned<ibv_context> context = OpenFirstDevice();
  auto* connection = new Connection{.pd = Owned<ibv_pd>(ibv_alloc_pd(context.get()))};
  const bool opened = connection->pd != nullptr;
  const int number = connection->number;
  delete connection;
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): the bug.
  if (!opened) Quit("no PD for connection " + std::to_string(fixed ? number : connection->number));
}
const Bug kUseAfterFree("use-after-free", UseAfterFree);

void HeapLeak(bool fixed) {
  const Owned<ibv_context> context = OpenFirstDevice();
  for (int tries = 0; tries < 2; ++tries) {
    auto connection = std::make_unique<Connection>();
    connection->pd.reset(ibv_alloc_pd(context.get()));
    if (connection->pd != nullptr) return;
    if (!fixed) std::ignore = connection.release();
  }
  // What an error exit leaves behind is no finding.
  std::ignore = new Connection;
  std::exit(EXIT_FAILURE);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
}
const Bug kHeapLeak("heap-leak", HeapLeak);

}  // namespace
}  // namespace uroce::tests

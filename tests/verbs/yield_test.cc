// What a program may rely on when ibv_poll_cq gives the CPU away.

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "tests/verbs/fixture.h"

namespace {

// Stands for whatever other processes do during this thread's next yield.
thread_local const std::function<void()>* during_next_yield = nullptr;

}  // namespace

extern "C" int sched_yield() noexcept {
  if (const auto* meanwhile = std::exchange(during_next_yield, nullptr)) (*meanwhile)();
  return static_cast<int>(syscall(SYS_sched_yield));
}

namespace uroce::tests {
namespace {

using Yield = VerbsTest;

// libfabric looks for a disconnect after an empty poll, and then fails all that has not completed.
TEST_F(Yield, APollReportsWhatCameWhileItGaveWay) {
  constexpr int kPolls = 1000;
  const Pair pair = Connected();
  Must(pair.b.Receive(pair.b.At(0, 8)));
  const std::function<void()> send = [&pair] {
    EXPECT_EQ(pair.a.Run(Send(pair.a.At(0, 8))), IBV_WC_SUCCESS);
  };
  during_next_yield = &send;
  int found = 0;
  for (int polls = 0; polls < kPolls && during_next_yield != nullptr; ++polls) {
    usleep(100);
    ibv_wc completion{};
    found = ibv_poll_cq(pair.b.cq, 1, &completion);
  }
  const bool yielded = std::exchange(during_next_yield, nullptr) == nullptr;
  SKIP_UNLESS(yielded, "a poll that yields");
  EXPECT_EQ(found, 1);
}

}  // namespace
}  // namespace uroce::tests

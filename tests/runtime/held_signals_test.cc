#include "verbs_provider/runtime/held_signals.h"

#include <gtest/gtest.h>

#include <atomic>

namespace uroce::verbs_provider {
namespace {

std::atomic<int> handled_signals;

bool InterruptedBy(void (*handler)(int), int flags) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  sigaction(SIGURG, &action, nullptr);
  handled_signals = 0;
  const HeldSignals signals;
  pthread_kill(pthread_self(), SIGURG);
  EXPECT_EQ(handled_signals, 0);
  return signals.Interrupt();
}

TEST(HeldSignals, InterruptAsTheyWouldARead) {
  const auto count = [](int) { ++handled_signals; };
  EXPECT_TRUE(InterruptedBy(count, 0));
  EXPECT_EQ(handled_signals, 1);
  EXPECT_FALSE(InterruptedBy(count, SA_RESTART));
  EXPECT_EQ(handled_signals, 1);
  EXPECT_FALSE(InterruptedBy(SIG_IGN, 0));
  EXPECT_FALSE(InterruptedBy(SIG_DFL, 0));

  const HeldSignals blocked_by_the_program;
  EXPECT_FALSE(InterruptedBy(count, 0));
}

}  // namespace
}  // namespace uroce::verbs_provider

#include "verbs_provider/runtime/ack_delay.h"

#include <gtest/gtest.h>

namespace uroce::verbs_provider {
namespace {

using namespace std::chrono_literals;

class AckDelayTest : public testing::Test {
 protected:
  // Requests that the program answers, or not, after `time`. Returns how many had their ACK held.
  int Exchange(int count, roce::Duration time, bool answered = true) {
    int held = 0;
    for (int i = 0; i < count; ++i) {
      const bool holds = delay_.OnRequests(now_);
      EXPECT_EQ(delay_.End(now_ += time, answered), holds);
      held += holds ? 1 : 0;
    }
    return held;
  }

  AckDelay delay_;
  roce::Time now_{};
};

TEST_F(AckDelayTest, HoldsOnlyAfterManyPromptAnswers) {
  EXPECT_EQ(Exchange(64, 1us), 0);
  EXPECT_EQ(Exchange(10, 1us), 10);
}

TEST_F(AckDelayTest, NeverHoldsForAProgramThatAnswersLateOrNotAlways) {
  EXPECT_EQ(Exchange(1000, 60us), 0);
  for (int i = 0; i < 1000; ++i) EXPECT_EQ(Exchange(4, 1us) + Exchange(1, 1us, false), 0);
}

TEST_F(AckDelayTest, ASecondRequestIsNotHeldBehindTheFirst) {
  Exchange(1000, 1us);
  EXPECT_TRUE(delay_.OnRequests(now_));
  EXPECT_FALSE(delay_.OnRequests(now_));
  EXPECT_FALSE(delay_.holds());
}

TEST_F(AckDelayTest, AtMostOneRequestInAThousandWaitsForTheTick) {
  for (const int dialogue : {10, 100, 500}) {
    delay_ = {};
    int waited = 0;
    for (int requests = 0; requests < 100'000; requests += dialogue) {
      Exchange(dialogue, 1us);
      waited += Exchange(1, 1ms, false);
    }
    EXPECT_LE(waited, 100) << dialogue;
  }
}

}  // namespace
}  // namespace uroce::verbs_provider

#include "verbs_provider/runtime/sleep_record.h"

#include <gtest/gtest.h>

namespace uroce::verbs_provider {
namespace {

using namespace std::chrono_literals;

SleepRecord AfterSleeps(std::initializer_list<roce::Duration> sleeps) {
  SleepRecord record;
  roce::Time now{};
  for (const roce::Duration sleep : sleeps) {
    record.OnSleep(now += 1s);
    record.OnEvent(now += sleep);
  }
  return record;
}

TEST(SleepRecord, ExcusesAWaitWhereSleepsAreAsSlow) {
  EXPECT_TRUE(AfterSleeps({1ms, 3ms}).Excuses(4ms));
  EXPECT_FALSE(AfterSleeps({1ms, 3ms}).Excuses(5ms));
}

TEST(SleepRecord, ExcusesNoTimeSliceWhereSleepsAreQuickOrUnknown) {
  EXPECT_FALSE(AfterSleeps({20us, 30us}).Excuses(3ms));
  EXPECT_FALSE(AfterSleeps({}).Excuses(3ms));
}

TEST(SleepRecord, CountsNoEventThatNobodySleptFor) {
  SleepRecord record = AfterSleeps({20us});
  record.OnEvent(roce::Time(1h));
  EXPECT_FALSE(record.Excuses(3ms));
}

TEST(SleepRecord, ForgetsAnIdleSpell) {
  SleepRecord record = AfterSleeps({10s});
  for (int wait = 0; wait < 128; ++wait) ASSERT_TRUE(record.Excuses(3ms));
  EXPECT_FALSE(record.Excuses(3ms));
  record.OnSleep(roce::Time(1h));
  record.OnEvent(roce::Time(1h + 20us));
  EXPECT_FALSE(record.Excuses(3ms));
}

}  // namespace
}  // namespace uroce::verbs_provider

#include "roce/units.h"

#include <gtest/gtest.h>

#include <cmath>

namespace uroce::roce {
namespace {

TEST(UnitsTest, WritesThreeDigitsInTheLargestUnitThatFits) {
  EXPECT_EQ(FormatBytes(0), "0 B");
  EXPECT_EQ(FormatBytes(999), "999 B");
  EXPECT_EQ(FormatBytes(22'400), "22.4 kB");
  EXPECT_EQ(FormatBytes(999'600), "1 MB");
  EXPECT_EQ(FormatRate(97.64e9), "97.6 Gb/s");
  EXPECT_EQ(FormatRate(99.96e9), "100 Gb/s");
  EXPECT_EQ(FormatDuration(Duration(-1250)), "-1.25 µs");
  EXPECT_EQ(FormatDuration(Duration(1'234'567), 5), "1.2346 ms");
  EXPECT_EQ(FormatDuration(std::chrono::hours(1)), "3600 s");
  EXPECT_EQ(FormatCount(1'250'000), "1.25M");
}

TEST(UnitsTest, ReadsWhatItWrites) {
  for (int step = 0; step < 60; ++step) {
    const double value = std::round(std::pow(1.9, step));
    const double rounding = value * 0.005;
    const Duration time(std::llround(value));
    EXPECT_NEAR(static_cast<double>(ParseBytes(FormatBytes(value)).value), value, rounding);
    EXPECT_NEAR(ParseRate(FormatRate(value)).value, value, rounding);
    EXPECT_NEAR(static_cast<double>(ParseDuration(FormatDuration(time)).value.count()), value,
                rounding);
  }
}

}  // namespace
}  // namespace uroce::roce

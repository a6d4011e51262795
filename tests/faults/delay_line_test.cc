#include "faults/delay_line.h"

#include "gtest/gtest.h"

namespace uroce::faults {
namespace {

TEST(DelayLine, HoldsFramesUntilDueAndRefusesMoreThanItsLimit) {
  const auto at = [](int ns) { return roce::Time(roce::Duration(ns)); };
  const std::vector<uint8_t> large(DelayLine<int>::kMaxBytes - 2, 7);
  const std::vector<uint8_t> first = {1};
  const std::vector<uint8_t> second = {2};
  DelayLine<int> line;
  line.Push(at(150), large);
  line.Push(at(100), first);
  line.Push(at(100), second);
  EXPECT_FALSE(line.HasRoomFor(1));
  EXPECT_FALSE(line.PopDue(at(99)));
  EXPECT_EQ(line.PopDue(at(100)).value().frame, first);
  EXPECT_EQ(line.PopDue(at(100)).value().frame, second);
  EXPECT_FALSE(line.PopDue(at(100)));
  EXPECT_TRUE(line.HasRoomFor(2));
  line.Push(at(200), first);
  EXPECT_EQ(line.EmptyAt(), at(200));
}

}  // namespace
}  // namespace uroce::faults

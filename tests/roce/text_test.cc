#include "roce/text.h"

#include <gmock/gmock.h>

#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace uroce::text {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(TextTest, JoinsStringsAndNumbersAsAbseilDoes) {
  const auto expect_same = [](auto... pieces) {
    EXPECT_EQ(StrCat(pieces...), absl::StrCat(pieces...));
  };
  expect_same("a", std::string("b"), uint8_t{200}, int16_t{-3}, true, 4000000000U);
  expect_same(std::numeric_limits<int64_t>::min(), " ", std::numeric_limits<uint64_t>::max());
  expect_same(0.1, " ", 1234567.0, " ", -1e-300, " ", 2.0F);
  EXPECT_EQ(StrCat(static_cast<const char*>(nullptr), Hex(0), Hex(0xAB, 4), Hex(-1)),
            "000abffffffff");
}

TEST(TextTest, TakesTheIntegersThatAbseilTakes) {
  for (const char* text : {"", " ", "0", "007", " +12\n", "-5", "+-5", "+", "1 2", "1x", "0x10",
                           "2147483647", "2147483648", "-2147483648", "-2147483649"}) {
    int32_t ours = 0;
    int32_t theirs = 0;
    const bool valid = absl::SimpleAtoi(text, &theirs);
    EXPECT_EQ(ParseInteger(text, &ours), valid) << text;
    EXPECT_TRUE(!valid || ours == theirs) << text;
  }
  uint32_t number = 0;
  EXPECT_FALSE(ParseInteger("-1", &number));
}

TEST(TextTest, TakesTextApart) {
  EXPECT_THAT(Split("", ","), ElementsAre(""));
  EXPECT_THAT(Split("a:b..c:", ":."), ElementsAre("a", "b", "", "c", ""));
  EXPECT_THAT(Cut("a=b=c", '='), Pair("a", "b=c"));
  EXPECT_THAT(Cut("a", '='), Pair("a", ""));
  EXPECT_EQ(Trim(" \t"), "");
  EXPECT_EQ(Lower("AZ@[É"), "az@[É");
  EXPECT_EQ(Replace("aaab", "aa", "a"), "aab");
}

}  // namespace
}  // namespace uroce::text

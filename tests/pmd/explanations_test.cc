#include "pmd/ipc/control/explanations.h"

#include <gtest/gtest.h>

namespace uroce::pmd {
namespace {

const roce::Explanation kFull{
    "one", "a=b\nc", {{"n", -1}, {"t", "12=3"}}, {{"why", {{"x", 7}}}, {"bare"}}, true};

TEST(PackedExplanations, ComeBackAsTheyWere) {
  const roce::Explanation bare{.code = "two"};
  EXPECT_EQ(UnpackExplanations(Pack(kFull) + Pack(bare)), (std::vector{kFull, bare}));
}

TEST(PackedExplanations, WithoutTheirBeginningAreSkipped) {
  const std::string text = Pack(kFull);
  const size_t code_bytes = text.find('\0');
  for (size_t cut = code_bytes; cut < text.size(); ++cut) {
    const auto lines = UnpackExplanations(text.substr(cut) + text);
    ASSERT_FALSE(lines.empty());
    EXPECT_EQ(lines.back(), kFull);
  }
}

}  // namespace
}  // namespace uroce::pmd

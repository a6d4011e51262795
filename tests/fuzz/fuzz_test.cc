#include <gtest/gtest.h>

#include "tests/fuzz/fuzzers.h"

namespace uroce::fuzz {
namespace {

class FuzzerTest : public testing::TestWithParam<Fuzzer> {};

// A seed that has gone stale would leave its fuzzer scratching at the surface.
TEST_P(FuzzerTest, EachSeedGetsDeep) {
  const Seeds seeds = GetParam().seeds();
  ASSERT_FALSE(seeds.empty());
  EXPECT_FALSE(GetParam().run(Input("")));
  for (size_t i = 0; i < seeds.size(); ++i) {
    EXPECT_TRUE(GetParam().run(Input(seeds[i]))) << "seed " << i;
  }
}

// An entry point aborts if a promise is broken.
TEST(Findings, StayMended) {
  size_t findings = 0;
  for (const Fuzzer& fuzzer : kFuzzers) {
    for (const std::string& finding : FindingsOf(fuzzer)) {
      fuzzer.run(Input(finding));
      ++findings;
    }
  }
  EXPECT_GT(findings, 0U);
}

INSTANTIATE_TEST_SUITE_P(Each, FuzzerTest, testing::ValuesIn(kFuzzers),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace uroce::fuzz

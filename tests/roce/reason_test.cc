#include <gtest/gtest.h>

#include <bit>

#include "roce/explain/describe.h"
#include "roce/memory/key_table.h"
#include "roce/mix.h"
#include "roce/transport/host.h"

namespace uroce::roce {
namespace {

Reason Overrun() {
  return Reason("async-error", AsyncEvent::kQpAccessError)
      .Add("memory-access/remote", kRemoteWrite, 8, UINT64_MAX, 0x5a)
      .Add("past-the-end", 1, KeyKind::kWindowType1);
}

TEST(Reason, BecomesACodeFieldsAndAMessage) {
  const Explanation expected{
      .code = "async-error",
      .message =
          "QP 17: QP_ACCESS_ERR: remote write of 8 B at 0xffffffffffffffff with rkey 0x5a: "
          "it ends 1 B past the window",
      .fields = {{"qp", 17}, {"event", "QP_ACCESS_ERR"}},
      .details = {{"memory-access",
                   {{"access", "remote write"},
                    {"length", 8},
                    {"address", "0xffffffffffffffff"},
                    {"rkey", "0x5a"}}},
                  {"past-the-end", {{"bytes", 1}, {"object", "window"}}}}};
  EXPECT_EQ(ExplanationOf(17, Overrun()), expected);
}

TEST(Reason, SplitsIntoWhatAndWhy) {
  EXPECT_EQ(Describe(Overrun().What()), "QP_ACCESS_ERR");
  EXPECT_TRUE(Overrun().Why().Is("memory-access"));
  EXPECT_FALSE(Overrun().Is("memory-access"));
  EXPECT_TRUE(Overrun().What().Why().empty());
}

TEST(Reason, ThatIsTooLongLosesItsEndAndNothingBefore) {
  Reason chain;
  std::string whole;
  for (int i = 0; i < 10; ++i) {
    chain.Add(Overrun());
    whole += Describe(Overrun()) + ": ";
  }
  const std::string kept = Describe(chain.Add("unknown-key"));
  EXPECT_GT(kept.size(), whole.size() / 4);
  EXPECT_TRUE(whole.starts_with(kept + ": ")) << kept;

  const std::string fault(1000, 'x');
  EXPECT_EQ(Describe(Reason("fault-struck", std::string_view(fault))),
            "the fault '" + fault.substr(0, 200) + "' struck");
}

// As a peer may leave them in its record. The checked build also finds a row with an unknown style.
TEST(Reason, OfAnyBytesIsOneLine) {
  for (uint64_t seed = 0; seed < 256 * 16; ++seed) {
    std::array<uint8_t, sizeof(Reason)> bytes{};
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(Mix(seed << 8 | i));
    bytes[1] = static_cast<uint8_t>(seed);
    const Reason garbage = std::bit_cast<Reason>(bytes);
    EXPECT_EQ(Describe(garbage).find('\n'), std::string::npos);
    EXPECT_TRUE(
        Describe(Overrun().Add(garbage.Why()).Add(garbage)).starts_with(Describe(Overrun())));
  }
}

}  // namespace
}  // namespace uroce::roce

// A capture that is too large to hold is replayed in parts.

#include <gtest/gtest.h>

#include "tools/replay/recording.h"
#include "tools/replay/roles.h"

namespace uroce::replay {
namespace {

TEST(Parts, EachFrameIsInOneAndNoCutMakesADifference) {
  for (const char* name : {"sample.rc.client", "sample.rc-loss.client", "sample.uc.client"}) {
    for (const size_t part_bytes : {6'000, 20'000}) {
      SCOPED_TRACE(std::string(name) + " in parts of " + std::to_string(part_bytes));
      uint64_t compared = 0;
      const auto replay_part = [&compared](std::span<const Conversation> part) {
        for (const Conversation& conversation : part) {
          Result result{conversation};
          for (const Stretch& stretch : conversation.stretches) {
            ReplayResponder(stretch, {}, result);
            ReplayRequester(stretch, result);
          }
          EXPECT_FALSE(result.difference) << result.difference->frame << result.difference->summary;
          compared += result.requests_compared + result.responses_compared;
        }
      };
      const absl::StatusOr<Recording> recording =
          ReadRecording(std::string(UROCE_SOURCE_DIR "/pcaps/soft-roce/") + name + ".pcap", {},
                        replay_part, part_bytes);
      ASSERT_TRUE(recording.ok());
      EXPECT_GT(recording->parts.size(), part_bytes < 10'000 ? 1U : 0U);
      EXPECT_GT(3 * compared, recording->frames);
    }
  }
}

}  // namespace
}  // namespace uroce::replay

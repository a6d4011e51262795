#include "verbs_provider/strict/hash.h"

#include <gtest/gtest.h>

#include <vector>

namespace uroce::verbs_provider::strict {
namespace {

TEST(Hash, ShowsAChangeOfAnyByteAndReadsNoOther) {
  for (size_t size = 0; size <= 400; ++size) {
    std::vector<uint8_t> bytes(size + 2);
    const uint64_t before = Hash(&bytes[1], size);
    for (size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = 1 << (i % 8);
      ASSERT_EQ(Hash(&bytes[1], size) != before, i >= 1 && i <= size) << i << " of " << size;
      bytes[i] = 0;
    }
  }
}

}  // namespace
}  // namespace uroce::verbs_provider::strict

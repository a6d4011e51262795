#include "roce/memory/key_table.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "roce/memory/memory.h"

namespace uroce::roce {
namespace {

std::vector<uint32_t> AddRegions(KeyTable& keys, size_t count) {
  std::vector<uint32_t> added(count);
  for (uint32_t& key : added) key = keys.Add(KeyKind::kRegion, {});
  return added;
}

class CountedKeyTable : public KeyTable {
 public:
  using KeyTable::KeyTable;
  mutable int locks = 0;

 private:
  void Lock() const override { ++locks; }
};

TEST(SharedKeys, ARegionInUseTakesNoLockYetEachUserSeesItChangeAndGo) {
  const auto keys = std::make_shared<CountedKeyTable>(1);
  Dma dma;
  std::array users{Memory(dma, keys), Memory(dma, keys)};
  const uint32_t key = keys->Add(KeyKind::kRegion, {.access = kRemoteWrite, .length = 64});
  const auto admitted = [&](uint32_t length) {
    return std::ranges::count_if(users, [&](Memory& user) {
      return user.Check({}, {0, length, key}, kRemoteWrite);
    });
  };
  for (int use = 0; use < 3; ++use) EXPECT_EQ(admitted(64), 2);
  EXPECT_EQ(keys->locks, 2);
  keys->Remap(key, {.access = kRemoteWrite, .length = 32});
  EXPECT_EQ(admitted(64), 0);
  EXPECT_EQ(admitted(32), 2);
  keys->Remove(key);
  EXPECT_EQ(admitted(32), 0);
}

TEST(KeyGuessing, NoStepLeadsFromOneKeyToTheNext) {
  KeyTable keys(1);
  const std::vector<uint32_t> added = AddRegions(keys, 1000);
  std::set<uint32_t> steps;
  for (size_t i = 1; i < added.size(); ++i) steps.insert((added[i] >> 8) - (added[i - 1] >> 8));
  EXPECT_GT(steps.size(), 990U);
}

TEST(KeyGuessing, AStaleKeySaysNothingOfItsSuccessor) {
  KeyTable keys(2);
  std::set<uint32_t> indexes;
  for (int i = 0; i < 5000; ++i) {
    const uint32_t key = keys.Add(KeyKind::kRegion, {});
    indexes.insert(key >> 8);
    ASSERT_TRUE(keys.Remove(key) && keys.WasRemoved(key));
  }
  EXPECT_GT(indexes.size(), 4990U);
}

TEST(KeyGuessing, EachBitOfTheFirstKeyVariesWithTheSeed) {
  std::array<int, 32> ones{};
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    const uint32_t key = KeyTable(seed).Add(KeyKind::kRegion, {});
    for (size_t bit = 0; bit < ones.size(); ++bit) ones[bit] += static_cast<int>(key >> bit & 1);
  }
  for (const int count : ones) EXPECT_NEAR(count, 500, 80);
}

TEST(KeyGuessing, OnlyTheWholeKeyFindsItsRegionAsTheTableGrows) {
  KeyTable keys(3);
  for (const uint32_t key : AddRegions(keys, 3000)) {
    ASSERT_EQ(keys.Find(key)->key, key);
    for (int bit = 0; bit < 32; ++bit) ASSERT_EQ(keys.Find(key ^ (1U << bit)), nullptr);
  }
  EXPECT_EQ(keys.Find(0), nullptr);
}

TEST(KeyGuessing, ABindNeedsTheWindowsWholeIndex) {
  KeyTable keys(4);
  const uint32_t key = keys.Add(KeyKind::kWindowType1, {});
  const auto bind = [&keys](uint32_t window) {
    return keys.Bind({}, {.kind = KeyKind::kWindowType1, .window_key = window});
  };
  EXPECT_TRUE(bind(key ^ (1U << 30)).Is("unknown-window"));
  EXPECT_TRUE(bind(key).empty());
}

}  // namespace
}  // namespace uroce::roce

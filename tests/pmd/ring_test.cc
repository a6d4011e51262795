#include "pmd/ipc/rings/ring.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "pmd/ipc/rings/ring_copier.h"
#include "roce/mix.h"

namespace uroce::pmd {
namespace {

constexpr size_t kCapacity = 32 * 1024;

class RingTest : public testing::Test {
 protected:
  bool Write(uint32_t tag, size_t size = 100, size_t limit = kCapacity) {
    const std::vector<uint8_t> bytes(size, static_cast<uint8_t>(tag));
    return writer_.Write({RecordKind::kFrame, tag, bytes}, limit);
  }

  // The tags of all the records that can be read, whose bytes must be whole.
  std::vector<uint32_t> Read() {
    std::vector<uint32_t> tags;
    reader_.Refresh();
    for (; const std::optional<Record> record = reader_.Peek(); reader_.Pop()) {
      const auto byte = static_cast<uint8_t>(record->tag);
      EXPECT_EQ(std::count(record->bytes.begin(), record->bytes.end(), byte), record->bytes.size());
      tags.push_back(record->tag);
    }
    return tags;
  }

  using Tags = std::vector<uint32_t>;
  Descriptor file_ = CreateRingFile(kCapacity);
  RingWriter writer_{file_};
  RingReader reader_{file_};
};

TEST_F(RingTest, CarriesRecordsOfEverySizeRoundItsEnd) {
  uint32_t next = 0;
  for (int lap = 0; lap < 200; ++lap) {
    Tags written;
    while (Write(next, roce::Mix(next) % (kMaxRecordBytes + 1))) written.push_back(next++);
    ASSERT_GE(written.size(), kCapacity / kMaxRecordBytes - 1);
    writer_.Publish();
    ASSERT_EQ(Read(), written);
    reader_.Release();
  }
}

TEST_F(RingTest, OnlyTheLastStagedRecordCanBeAmended) {
  Write(1);
  const uint64_t first = writer_.last_record();
  Write(2);
  const uint64_t second = writer_.last_record();
  EXPECT_EQ(writer_.Amend(first), nullptr);
  ASSERT_NE(writer_.Amend(second), nullptr);
  EXPECT_EQ(*writer_.Amend(second), 2);
  writer_.Publish();
  EXPECT_EQ(writer_.Amend(second), nullptr);
}

TEST(RingCopier, StreamsExactlyTheGivenBytesAtEveryAlignment) {
  std::vector<uint8_t> from(roce::kMaxPathMtu + kCacheLine);
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<uint8_t>(roce::Mix(i) | 1);
  for (size_t offset = 0; offset < kCacheLine; ++offset) {
    for (const size_t size : {1, 63, 64, 127, 1024, 4095, 4096}) {
      std::vector<uint8_t> to(from.size() + kCacheLine);
      std::vector<uint8_t> expected = to;
      std::copy_n(&from[offset / 2], size, &expected[offset]);
      StreamBytes(&to[offset], &from[offset / 2], size);
      ASSERT_EQ(to, expected) << size << " bytes at " << offset;
    }
  }
}

TEST_F(RingTest, HidesStagedRecordsUnlessTheWriterDies) {
  Write(1);
  writer_.Publish();
  Write(2);
  EXPECT_EQ(Read(), Tags{1});
  reader_.OnWriterDead();
  EXPECT_EQ(Read(), Tags{2});
}

TEST_F(RingTest, AnotherReaderGoesOnFromWhatWasReleased) {
  RingReader successor(file_);
  Write(1);
  writer_.Publish();
  EXPECT_EQ(Read(), Tags{1});
  reader_.Release();
  Write(2);
  writer_.Publish();
  successor.TakeOver();
  reader_ = std::move(successor);
  EXPECT_EQ(Read(), Tags{2});
}

TEST_F(RingTest, KeepsTheRoomAboveALimit) {
  while (Write(1, 1000, kCapacity / 2)) continue;
  EXPECT_TRUE(Write(2, 1000));
}

TEST_F(RingTest, WakesAWaitingWriterOnceWhenHalfIsFree) {
  constexpr size_t kRecords = 8;
  while (Write(1, kCapacity / kRecords - kCacheLine / 2)) continue;
  writer_.Publish();
  writer_.RequestWake(kCapacity);
  reader_.Refresh();
  for (size_t taken = 1; reader_.Peek(); ++taken) {
    reader_.Pop();
    EXPECT_EQ(reader_.Release(), taken == kRecords / 2) << taken;
  }
}

TEST_F(RingTest, StaysInsideItsMemoryWhateverTheOtherEndWrites) {
  const SharedMemory hostile(file_);
  size_t records = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    RingReader reader(file_);
    for (size_t at = 0; at < hostile.size(); at += sizeof seed) {
      // Small enough for some lengths and positions to pass for real ones.
      roce::StoreRaw(hostile.data() + at, roce::Mix(seed << 32 | at) & 0x1FFF'0000'FFFF);
    }
    roce::StoreRaw(hostile.data(), roce::Mix(seed) % (2 * kCapacity));
    size_t total = 0;
    reader.Refresh();
    for (; const std::optional<Record> record = reader.Peek(); reader.Pop(), ++records) {
      ASSERT_LE(record->bytes.size(), kMaxRecordBytes);
      ASSERT_LE(total += record->bytes.size(), kCapacity);
    }
  }
  EXPECT_GT(records, 0U);
}

TEST(RingFileTest, RefusesAFileOfAnotherSize) {
  EXPECT_FALSE(RingReader(SharedMemory::CreateFile("test", 12345)).valid());
  EXPECT_FALSE(RingWriter(Descriptor()).valid());
}

// Its reader would die of SIGBUS once the writer had cut it.
TEST(RingFileTest, RefusesAFileThatCanShrink) {
  const Descriptor file(memfd_create("test", MFD_CLOEXEC));
  const size_t size = SharedMemory(CreateRingFile(kCapacity)).size();
  ASSERT_EQ(ftruncate(file.get(), static_cast<off_t>(size)), 0);
  EXPECT_FALSE(RingReader(file).valid());
}

}  // namespace
}  // namespace uroce::pmd

// The two ends of a ring in two threads, so that ThreadSanitizer can judge their memory orders.

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/rings/doorbell.h"
#include "pmd/ipc/rings/ring.h"
#include "roce/mix.h"

// ThreadSanitizer knows memory by its address, so both ends get the same mapping of their file.
extern "C" {
void* __real_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset);

void* __wrap_mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) {
  static std::map<ino_t, void*> mappings;
  struct stat file {};
  if (fstat(fd, &file) != 0) return __real_mmap(address, size, protection, flags, fd, offset);
  void*& mapping = mappings[file.st_ino];
  if (mapping == nullptr) mapping = __real_mmap(address, size, protection, flags, fd, offset);
  return mapping;
}

int __wrap_munmap(void* /*address*/, size_t /*size*/) { return 0; }
}

namespace uroce::pmd {
namespace {

constexpr size_t kCapacity = 32 * 1024;
constexpr uint32_t kRecords = 5000;
constexpr std::chrono::seconds kHang(60);

std::vector<uint8_t> BytesOf(uint32_t tag) {
  return std::vector<uint8_t>(roce::Mix(tag) % 600, static_cast<uint8_t>(tag));
}

// The parameter is whether the ends sleep on their doorbells. Waking orders memory too, so only
// ends that poll depend on the ring's own orders alone.
class RingThreadsTest : public testing::TestWithParam<bool> {
 protected:
  // Returns false if a wake-up was lost.
  static bool Await(const Doorbell& own, const std::function<bool()>& done) {
    while (!done()) {
      if (!GetParam()) {
        std::this_thread::yield();
        continue;
      }
      own.Arm(Attention::kAnything);
      if (done()) break;
      const roce::Time give_up = Now() + kHang;
      own.Sleep(give_up);
      if (own.TakeRung() == 0 && Now() >= give_up) return false;
    }
    return true;
  }

  void WriteAll() {
    for (uint32_t tag = 0; tag < kRecords; ++tag) {
      const std::vector<uint8_t> bytes = BytesOf(tag);
      ASSERT_TRUE(Await(writers_bell_, [&] {
        if (writer_.Write({RecordKind::kFrame, tag, bytes}, kCapacity)) return true;
        if (GetParam()) writer_.RequestWake(kCapacity);
        return false;
      })) << tag;
      writer_.Publish();
      readers_bell_.Ring();
    }
  }

  // Returns how many records came in order and whole.
  uint32_t ReadAll() {
    uint32_t next = 0;
    uint32_t sound = 0;
    while (next < kRecords && Await(readers_bell_, [&] { return reader_.Refresh(); })) {
      for (; const std::optional<Record> record = reader_.Peek(); reader_.Pop(), ++next) {
        if (record->tag == next && std::ranges::equal(record->bytes, BytesOf(next))) ++sound;
      }
      if (reader_.Release()) writers_bell_.Ring();
    }
    return sound;
  }

 private:
  Descriptor file_ = CreateRingFile(kCapacity);
  RingWriter writer_{file_};
  RingReader reader_{file_};
  Doorbell::States writers_states_{};
  Doorbell::States readers_states_{};
  Doorbell writers_bell_{writers_states_, 0};
  Doorbell readers_bell_{readers_states_, 0};
};

TEST_P(RingThreadsTest, EveryRecordArrivesWholeAndInOrder) {
  const std::jthread writer([this] { WriteAll(); });
  EXPECT_EQ(ReadAll(), kRecords);
}

INSTANTIATE_TEST_SUITE_P(Sleeping, RingThreadsTest, testing::Bool());

}  // namespace
}  // namespace uroce::pmd

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>

#include "pmd/ipc/os/cache.h"
#include "pmd/ipc/os/shared_memory.h"
#include "roce/invariant.h"
#include "roce/wire/packet.h"

namespace uroce::pmd {

// A ring carries records from one process to one other. Neither trusts what the other has written:
// the worst it can cause is lost or senseless records.

enum class RecordKind : uint8_t {
  kFrame,  // The tag is the QP that sent it.
  kProbe,  // See Probe.
  kEcho,
  kXrcLend,  // These are in xrc_messages.h. Their tag is the target QP.
  kXrcRecall,
  kXrcReturn,
  kXrcForget,
  kXrcEvent,
  kFault,  // The tag is a FaultAction of fault_messages.h.
};

struct Record {
  RecordKind kind = RecordKind::kFrame;
  uint32_t tag = 0;
  roce::Bytes bytes;

  template <typename Body>
  std::optional<Body> As() const {
    if (bytes.size() != sizeof(Body)) return std::nullopt;
    return roce::LoadRaw<Body>(bytes.data());
  }
};

template <typename Body>
roce::Bytes BodyBytes(const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body>);
  return {reinterpret_cast<const uint8_t*>(&body), sizeof body};
}

inline constexpr size_t kMaxRecordBytes = roce::kMaxFrameBytes;

// `capacity` is a power of two, from 32 KiB to 8 MiB.
Descriptor CreateRingFile(size_t capacity);

class Ring {
 public:
  bool valid() const { return capacity_ != 0; }
  size_t capacity() const { return capacity_; }

 protected:
  // Positions count bytes for ever. Each has two cache lines, since CPUs fetch lines in pairs.
  struct Control {
    alignas(2 * kCacheLine) std::atomic<uint64_t> published;
    alignas(2 * kCacheLine) std::atomic<uint64_t> staged;
    alignas(2 * kCacheLine) std::atomic<uint64_t> consumed;
    alignas(2 * kCacheLine) std::atomic<uint64_t> wake_writer_at;
    alignas(2 * kCacheLine) std::atomic<uint32_t> reader_slot;
  };
  struct Header {
    uint32_t tag;
    uint16_t bytes;
    RecordKind kind;
  };
  // This puts the payload of a plain IPv4 packet at the start of a cache line.
  static constexpr size_t kHeaderBytes = 10;
  static constexpr size_t kSmallRecordBytes = 512;
  // How far ahead of a small record both ends fetch cache lines.
  static constexpr size_t kLookAhead = 1024;
  static constexpr size_t SpanOf(size_t bytes) {
    return (kHeaderBytes + bytes + kCacheLine - 1) & ~(kCacheLine - 1);
  }

  Ring() = default;
  explicit Ring(const Descriptor& file);

  Control& control() const { return *reinterpret_cast<Control*>(memory_.data()); }
  // A record that starts near the end runs on into spare room rather than wrap.
  uint8_t* At(uint64_t position) const {
    return memory_.data() + sizeof(Control) + (position & (capacity_ - 1));
  }

 private:
  friend Descriptor CreateRingFile(size_t capacity);
  SharedMemory memory_;
  size_t capacity_ = 0;
};

class RingWriter : public Ring {
 public:
  RingWriter() = default;
  explicit RingWriter(const Descriptor& file) : Ring(file) {}

  // Whether the ring would hold no more than `limit` with that many more bytes of records.
  bool Fits(size_t bytes, size_t limit) {
    const uint64_t end = staged_ + SpanOf(bytes);
    if (end - consumed_ <= limit) return true;
    // Sequentially consistent: an acquiring load may pass the store of RequestWake().
    consumed_ = control().consumed.load();
    return end - consumed_ <= limit;
  }
  uint8_t* Reserve(size_t bytes, size_t limit) {
    return Fits(bytes, limit) ? At(staged_) + kHeaderBytes : nullptr;
  }
  // Stages the record: the reader sees it after Publish(), or once this process is known dead.
  void Commit(RecordKind kind, uint32_t tag, size_t bytes) {
    UROCE_ASSERT(bytes <= kMaxRecordBytes && staged_ + SpanOf(bytes) - consumed_ <= capacity());
    roce::StoreRaw(At(staged_), Header{tag, static_cast<uint16_t>(bytes), kind});
    last_record_ = staged_;
    control().staged.store(staged_ += SpanOf(bytes), std::memory_order_release);
    // The reader holds these lines from the last round. Taking them now spares later records the
    // wait. Large records bring their own lines in as they are copied.
    if (bytes <= kSmallRecordBytes && staged_ + kLookAhead + kCacheLine < consumed_ + capacity()) {
      for (uint64_t line = last_record_; line < staged_; line += kCacheLine) {
        PrefetchForWriting(At(line + kLookAhead));
      }
    }
  }
  bool Write(const Record& record, size_t limit);

  uint64_t last_record() const { return last_record_; }
  // The bytes of the last record if it is still unpublished and starts at `position`, or null.
  uint8_t* Amend(uint64_t position) {
    const bool staged = position == last_record_ && position >= published_ && position < staged_;
    return staged ? At(position) + kHeaderBytes : nullptr;
  }
  // Whether the reader has released all that was published.
  bool IsRead() {
    if (consumed_ != published_) consumed_ = control().consumed.load(std::memory_order_acquire);
    return consumed_ == published_;
  }
  // Takes back what is staged. Records that are then committed again may be moved up.
  void Unstage() { control().staged.store(staged_ = published_, std::memory_order_release); }
  // As of the last time that the ring seemed full.
  uint64_t consumed() const { return consumed_; }

  // Returns whether there was anything new.
  bool Publish() {
    UROCE_ASSERT(published_ <= staged_);
    if (published_ == staged_) return false;
    // Sequentially consistent: either the reader sees this, or the writer sees its doorbell armed.
    // On x86 that also orders the stores of StreamBytes().
    control().published.store(published_ = staged_);
    return true;
  }
  // Whose doorbell to ring after Publish().
  uint32_t reader_slot() const { return control().reader_slot; }
  // Asks the reader to ring once the ring holds at most half of `limit`.
  void RequestWake(size_t limit) {
    control().wake_writer_at.store(staged_ > limit / 2 ? staged_ - limit / 2 : 1);
  }

 private:
  uint64_t staged_ = 0;
  uint64_t published_ = 0;
  uint64_t consumed_ = 0;
  uint64_t last_record_ = 0;
};

class RingReader : public Ring {
 public:
  RingReader() = default;
  explicit RingReader(const Descriptor& file) : Ring(file) {}
  // Reads back all that was written to a ring that has never had a reader.
  explicit RingReader(RingWriter&& writer) : Ring(std::move(writer)), writer_dead_(true) {}

  // Looks for newly published records. Returns whether there are any to read.
  bool Refresh() {
    // A lone record is fetched alongside the position instead of after it. In a stream that would
    // only take lines from the writer before it has filled them.
    if (!streaming_) Prefetch(position_, position_ + kSmallRecordBytes / 2);
    const auto& end = writer_dead_ ? control().staged : control().published;
    // Sequentially consistent: an acquiring load may pass the store of SetReaderSlot().
    const uint64_t known = std::exchange(end_, end.load());
    if (end_ - position_ > capacity()) end_ = position_;
    if (end_ == position_) return false;
    if (known == position_) {
      streaming_ = end_ - position_ > kSmallRecordBytes;
      Prefetch(position_, std::min(end_, position_ + kLookAhead));
    }
    return true;
  }
  // The oldest record that Refresh() found. Its bytes stay in place until Release().
  std::optional<Record> Peek() {
    if (position_ == end_) return std::nullopt;
    const auto header = roce::LoadRaw<Header>(At(position_));
    next_ = position_ + SpanOf(header.bytes);
    if (header.bytes > kMaxRecordBytes || next_ > end_) return std::nullopt;
    if (next_ + kLookAhead < end_) {
      __builtin_prefetch(At(next_ + kLookAhead - kCacheLine));
      __builtin_prefetch(At(next_ + kLookAhead));
    }
    return Record{header.kind, header.tag, {At(position_) + kHeaderBytes, header.bytes}};
  }
  void Pop() {
    UROCE_ASSERT(next_ - position_ <= end_ - position_);
    position_ = next_;
  }

  // Hands the room of popped records back. Returns whether the writer has asked to be woken.
  bool Release();

  // Look at the ring after this, since the writer may just have rung the last reader.
  void SetReaderSlot(uint32_t slot) { control().reader_slot = slot; }
  // Goes on from where another reader has released the ring.
  void TakeOver() { position_ = next_ = end_ = control().consumed & ~(kCacheLine - 1); }

  void OnWriterDead() { writer_dead_ = true; }

 private:
  void Prefetch(uint64_t from, uint64_t to) const {
    for (; from < to; from += kCacheLine) __builtin_prefetch(At(from));
  }

  uint64_t position_ = 0;
  uint64_t next_ = 0;
  uint64_t end_ = 0;
  bool writer_dead_ = false;
  bool streaming_ = false;
};

}  // namespace uroce::pmd

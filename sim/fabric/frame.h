#pragma once

#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "faults/stage.h"
#include "roce/wire/icrc.h"
#include "roce/wire/traffic_class.h"

namespace uroce::sim::fabric {

// Frames are untagged, and find their host by its MAC. In a scenario, host n has the address
// 10.0.0.1 + n. An IPv6 frame must be kept whole.
inline constexpr uint32_t kFirstHostAddress = 0x0A000001;
inline constexpr size_t kIpOffset = roce::kEthernetBytes;
inline constexpr size_t kBthOffset = kIpOffset + roce::kIpv4Bytes + roce::kUdpBytes;

inline roce::Mac MacOf(uint32_t node) {
  return {2, 0, 0, 0, static_cast<uint8_t>((node + 1) >> 8), static_cast<uint8_t>(node + 1)};
}

inline uint16_t HostOf(const uint8_t* mac) {
  return static_cast<uint16_t>(roce::Load16(mac + 4) - 1);
}

using FrameBuffer = std::array<uint8_t, roce::kMaxFrameBytes>;

// What switches need to know of a frame.
struct FrameLabel {
  uint32_t ingress = 0;  // The edge that it came by.
  uint16_t source = 0;   // This and the next are hosts.
  uint16_t destination = 0;
  uint16_t source_port = 0;
  uint16_t bytes = 0;
  uint8_t traffic_class = 0;  // As it is now. The headers have it as it was sent.
  bool damaged = false;       // The body is final, and has its ICRC.
};

// What only hosts, faults and taps read.
struct alignas(32) FrameContents {
  static constexpr size_t kHeadBytes = 80;  // Enough for every header that is sent.

  std::array<uint8_t, kHeadBytes> head{};
  // Only if the payload matters. Otherwise there is just the head, and the payload counts as zeros.
  std::unique_ptr<uint8_t[]> body;
  uint32_t source_qp = 0;
  uint32_t batch = 0;  // See Carrier::EndBatch().
};

// A frame on its way. It is small, so that long queues stay in the cache.
struct alignas(32) Frame : FrameLabel {
  Frame* next = nullptr;  // In its queue.
  FrameContents* contents = nullptr;

  uint8_t priority() const { return roce::PriorityOf(roce::kNoVlan, traffic_class); }
  uint64_t five_tuple() const {
    return uint64_t{source} << 32 | uint64_t{destination} << 16 | source_port;
  }

  void KeepWhole(roce::Bytes whole) {
    contents->body = std::make_unique_for_overwrite<uint8_t[]>(whole.size());
    std::memcpy(contents->body.get(), whole.data(), whole.size());
  }

  // Lays the frame out for a receiver. What was not kept is left as it is in the buffer.
  roce::MutableBytes Unpack(FrameBuffer& buffer) const {
    if (contents->body == nullptr) {
      std::memcpy(buffer.data(), contents->head.data(), FrameContents::kHeadBytes);
    } else {
      std::memcpy(buffer.data(), contents->body.get(), bytes);
    }
    if ((traffic_class & roce::kEcnMask) == roce::kEcnMarked) faults::MarkCongestion(buffer);
    return {buffer.data(), bytes};
  }

  // Lays out every byte of the frame, with its ICRC.
  roce::MutableBytes UnpackWhole(FrameBuffer& buffer) const {
    const roce::MutableBytes whole = Unpack(buffer);
    if (contents->body == nullptr) {
      const size_t headers = kBthOffset + roce::kOpcodes[whole[kBthOffset]].header_bytes;
      std::memset(&whole[headers], 0, bytes - headers);
    }
    if (!damaged) roce::SealFrame(whole);
    return whole;
  }
};

class FrameStore {
 public:
  // It has no body and no damage. Its other fields are stale.
  Frame* Take() {
    if (free_.empty()) Grow();
    Frame* frame = free_.back();
    free_.pop_back();
    return frame;
  }

  void Return(Frame* frame) {
    frame->contents->body.reset();
    frame->damaged = false;
    free_.push_back(frame);
  }

  bool AllReturned() const { return free_.size() == blocks_.size() * kBlockFrames; }

  // Visits the frames that are kept whole and have not been returned.
  template <typename Visit>
  void ForEachWhole(Visit visit) const {
    for (const std::unique_ptr<Block>& block : blocks_) {
      for (const FrameContents& contents : block->contents) {
        if (contents.body != nullptr) visit(contents);
      }
    }
  }

 private:
  static constexpr size_t kBlockFrames = 1024;

  struct Block {
    std::array<Frame, kBlockFrames> frames;
    std::array<FrameContents, kBlockFrames> contents;
  };

  [[gnu::noinline]] void Grow() {
    Block& block = *blocks_.emplace_back(std::make_unique<Block>());
    for (size_t i = 0; i < kBlockFrames; ++i) {
      block.frames[i].contents = &block.contents[i];
      free_.push_back(&block.frames[i]);
    }
  }

  std::vector<std::unique_ptr<Block>> blocks_;
  std::vector<Frame*> free_;
};

}  // namespace uroce::sim::fabric

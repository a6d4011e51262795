#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "roce/invariant.h"
#include "roce/memory/memory.h"
#include "roce/queues/completion.h"
#include "roce/wire/path.h"

namespace uroce::roce {

// The values of these two enums are those of verbs.
enum class SendOpcode : uint8_t {
  kWrite = 0,
  kWriteImmediate = 1,
  kSend = 2,
  kSendImmediate = 3,
  kRead = 4,
  kCompareSwap = 5,
  kFetchAdd = 6,
  kLocalInvalidate = 7,
  kBindWindow = 8,
  kSendInvalidate = 9,
  kFlush = 14,
  kAtomicWrite = 15,
  // Not of verbs: it stands for a request that is to fail in its turn, because the QP lacks its
  // opcode or its address handle is of another PD. `immediate_or_key` holds that opcode. If a
  // fault is the cause instead, `rkey` holds the WorkStatus.
  kInvalid = 16,
};

enum SendFlag : uint8_t {
  kFence = 1 << 0,
  kSignaled = 1 << 1,
  kSolicited = 1 << 2,
  kInline = 1 << 3,
};

struct SendOpcodeInfo {
  std::string_view name;  // Empty if there is no such opcode.
  CompletionKind completion{};
  Operation first{}, middle{}, last{}, only{};  // The packets of its message.
  bool carries_data = false;
  bool awaits_response = false;  // It counts against the read depth.
  bool local = false;            // It sends nothing.
};
const SendOpcodeInfo& InfoOf(SendOpcode opcode);

struct SendRequest {
  uint64_t id = 0;
  SendOpcode opcode = SendOpcode::kSend;
  uint8_t flags = 0;
  uint8_t flush = 0;              // The FETH.
  uint32_t immediate_or_key = 0;  // In host order.
  uint64_t remote_address = 0;
  uint32_t rkey = 0;
  uint32_t flush_length = 0;
  uint64_t swap_or_add = 0;  // Also the value of an atomic write.
  uint64_t compare = 0;
  uint32_t xrc_srq = 0;
  uint32_t remote_qp = 0;  // This, the key and the path are for UD.
  uint32_t queue_key = 0;
  std::shared_ptr<const Path> path;
  WindowBinding binding;
};

// A posted request, and how far it has come.
struct SendWork : SendRequest {
  const SendOpcodeInfo* info = nullptr;
  uint64_t length = 0;
  uint32_t sge_count = 0;
  WorkStatus status = WorkStatus::kSuccess;
  uint32_t packets = 0;  // The PSNs it takes.
  uint32_t stretch = 0;  // The packets of each stretch, a power of two. With 0 there is only one.
  uint64_t first_packet = 0;

  uint64_t end_packet() const { return first_packet + packets; }
  // The end of the stretch that has this packet. For a read, each is a request of its own.
  uint64_t EndOfStretch(uint64_t packet) const {
    const uint64_t last = (packet - first_packet) | (stretch - 1);
    return first_packet + std::min<uint64_t>(last + 1, packets);
  }
};

struct SendQueueConfig {
  uint32_t depth = 0;
  uint32_t max_sge = 0;
  uint32_t max_inline = 0;
};

// Holds requests from posting to completion. Indexes count up for ever.
class SendQueue {
 public:
  explicit SendQueue(const SendQueueConfig& config);

  SlotAccount& account() { return account_; }
  const SendQueueConfig& config() const { return config_; }
  uint64_t head() const { return head_; }
  uint64_t tail() const { return tail_; }
  bool empty() const { return head_ == tail_; }
  uint32_t room() const { return config_.depth - account_.in_use; }

  SendWork& operator[](uint64_t index) { return works_[index & mask_]; }
  std::span<const Sge> SgesOf(uint64_t index) const {
    return {sges_.get() + (index & mask_) * config_.max_sge, works_[index & mask_].sge_count};
  }
  const uint8_t* InlineDataOf(uint64_t index) const {
    return inline_data_.get() + (index & mask_) * config_.max_inline;
  }

  // Returns 0, or the errno for a list that this queue cannot hold.
  int CheckList(const SendRequest& request, std::span<const Sge> list) const;
  // Copies inline data at once. There must be room, and the list must have passed CheckList().
  void Push(const SendRequest& request, std::span<const Sge> list);
  void PopHead() {
    UROCE_ASSERT(!empty());
    account_.Tell(&WorkWatcher::OnTaken);
    (*this)[head_++].path.reset();
  }
  void Clear();

 private:
  SendQueueConfig config_;
  std::vector<SendWork> works_;
  uint64_t mask_;
  std::unique_ptr<Sge[]> sges_;
  std::unique_ptr<uint8_t[]> inline_data_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  SlotAccount account_;
};

}  // namespace uroce::roce

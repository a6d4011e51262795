#include "roce/queues/receive_queue.h"

#include <algorithm>
#include <cerrno>

#include "roce/invariant.h"

namespace uroce::roce {

ReceiveQueue::ReceiveQueue(const ReceiveQueueConfig& config)
    : config_(config),
      slots_(std::make_unique_for_overwrite<Slot[]>(config.depth)),
      sges_(std::make_unique_for_overwrite<Sge[]>(size_t{config.depth} * config.max_sge)) {}

int ReceiveQueue::Post(uint64_t id, std::span<const Sge> list) {
  if (account_.in_use >= config_.depth) return ENOMEM;
  if (list.size() > config_.max_sge) return EINVAL;
  const uint32_t index = Wrap(head_ + size_++);
  slots_[index] = {id, static_cast<uint32_t>(list.size())};
  std::copy(list.begin(), list.end(), SgesOf(index));
  ++account_.in_use;
  // A slot stays in use after its request is taken, until the completion is polled.
  UROCE_ASSERT(size_ <= account_.in_use);
  account_.Tell(&WorkWatcher::OnPosted);
  return 0;
}

bool ReceiveQueue::Take(ReceiveWork& work) {
  UROCE_ASSERT(!empty());
  work.id = slots_[head_].id;
  work.sge_count = slots_[head_].sge_count;
  std::copy_n(SgesOf(head_), work.sge_count, work.sges.begin());
  head_ = Wrap(head_ + 1);
  account_.Tell(&WorkWatcher::OnTaken);
  if (--size_ >= limit_) return false;
  limit_ = 0;
  return true;
}

bool ReceiveQueue::Resize(uint32_t depth) {
  if (depth < account_.in_use) return false;
  ReceiveQueueConfig config = config_;
  config.depth = depth;
  ReceiveQueue resized(config);
  for (uint32_t i = 0; i < size_; ++i) {
    const uint32_t index = Wrap(head_ + i);
    resized.Post(slots_[index].id, {SgesOf(index), slots_[index].sge_count});
  }
  resized.limit_ = limit_;
  resized.account_ = account_;
  *this = std::move(resized);
  return true;
}

void ReceiveQueue::Clear() {
  size_ = 0;
  account_.Clear();
}

}  // namespace uroce::roce

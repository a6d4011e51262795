#include "roce/transport/scheduler.h"

#include <algorithm>
#include <utility>

#include "roce/invariant.h"
#include "roce/transport/queue_pair.h"

namespace uroce::roce {

void Scheduler::Wake(QueuePair& qp) {
  if (qp.waiting_on_ != nullptr) return;
  Link* link = qp.NextLink();
  if (link == nullptr) return;
  qp.waiting_on_ = link;
  link->waiting_.PushBack(&qp);
  if (!std::exchange(link->listed_, true)) links_.PushBack(link);
}

void Scheduler::Remove(QueuePair& qp) {
  Link* link = std::exchange(qp.waiting_on_, nullptr);
  if (link == nullptr) return;
  link->waiting_.Erase(&qp);
  ++link->turns_;
}

void Scheduler::Remove(Link& link) {
  UROCE_ASSERT(link.waiting_.empty());
  if (std::exchange(link.listed_, false)) links_.Erase(&link);
}

[[gnu::flatten]] bool Scheduler::Run(uint32_t packets_per_link) {
  bool moved = false;
  for (size_t left = links_.size(); left > 0; --left) {
    Link& link = *links_.PopFront();
    moved |= Serve(link, packets_per_link);
    link.listed_ = !link.waiting_.empty();
    if (link.listed_) links_.PushBack(&link);
  }
  return moved;
}

bool Scheduler::Serve(Link& link, uint32_t packets) {
  bool moved = false;
  uint32_t unflushed = 0;
  while (packets > 0 && !link.waiting_.empty()) {
    QueuePair& qp = *link.waiting_.front();
    UROCE_ASSERT(qp.waiting_on_ == &link);
    const uint32_t turn = std::min(packets, link.packets_per_turn_);
    // A batch is of small packets, so it may be longer than a turn.
    uint32_t sent = qp.SendBatch(link, packets);
    SendResult result = SendResult::kMore;
    while (sent < turn && (result = qp.SendOne(link)) == SendResult::kMore) ++sent;
    // A QP that found the link full keeps its place until it has sent something.
    if (result == SendResult::kLinkFull && sent == 0) break;

    moved = true;
    packets -= std::max(sent, 1U);
    link.waiting_.PopFront();
    ++link.turns_;
    qp.waiting_on_ = nullptr;
    Wake(qp);
    // The peer can start on one turn's frames while the next turn's are built.
    if ((unflushed += sent) >= link.packets_per_turn_) {
      link.Flush();
      unflushed = 0;
    }
  }
  if (unflushed > 0) link.Flush();
  return moved;
}

}  // namespace uroce::roce

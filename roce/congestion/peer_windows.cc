#include "roce/congestion/peer_windows.h"

#include <utility>

namespace uroce::roce {
namespace {

// A window grows by one packet for so many that are delivered.
constexpr uint64_t kDeliveriesPerStep = 16;

}  // namespace

void PeerWindows::Join(Share& share, const Gid& peer, uint32_t qp, uint32_t path_mtu) {
  Window& window =
      windows_.try_emplace(peer, Window{.peer = peer, .limit = most_bytes_}).first->second;
  ++window.shares;
  share.window_ = &window;
  share.qp_ = qp;
  share.packet_bytes_ = path_mtu + kPacketOverhead;
}

void PeerWindows::Leave(Share& share) {
  GiveUp(share);
  Window* window = std::exchange(share, {}).window_;
  if (window != nullptr && --window->shares == 0) windows_.erase(Gid(window->peer));
}

bool PeerWindows::Ask(Share& share, uint64_t next, uint64_t end) {
  if (share.wanted_ != 0) return false;
  Window& window = *share.window_;
  Age(window);
  share.end_ = std::max(share.end_, next);
  const auto packets = static_cast<uint32_t>(end - share.end_);
  if (packets <= Spare(share)) {
    Hold(share, share.packets_ + packets);
    share.end_ = end;
    return true;
  }
  share.wanted_ = packets;
  window.line.PushBack(&share);
  deadline_ = std::min(deadline_, Time(kPeriod * (window.period + 1)));
  return false;
}

uint64_t PeerWindows::Spare(const Share& share) const {
  return share.window_->line.empty() ? share.window_->room() / share.packet_bytes_ : 0;
}

void PeerWindows::OnAcknowledged(Share& share, uint64_t unacked) {
  Window& window = *share.window_;
  const auto left = static_cast<uint32_t>(
      std::min<uint64_t>(share.packets_, share.end_ - std::min(share.end_, unacked)));
  const uint64_t delivered = uint64_t{share.packets_ - left} * share.packet_bytes_;
  window.limit = std::min(window.limit + delivered / kDeliveriesPerStep, most_bytes_);
  Hold(share, left);
  Admit(window);
}

void PeerWindows::GiveUp(Share& share) {
  if (!share.joined()) return;
  if (std::exchange(share.wanted_, 0) != 0) share.window_->line.Erase(&share);
  share.end_ = 0;
  Hold(share, 0);
  Admit(*share.window_);
}

void PeerWindows::OnLoss(const Share& share) {
  if (share.joined()) share.window_->limit = std::max(share.window_->limit / 2, kLeastBytes);
}

void PeerWindows::OnDeadline() {
  deadline_ = kNever;
  for (auto& [peer, window] : windows_) {
    Age(window);
    Admit(window);
    if (!window.line.empty()) deadline_ = Time(kPeriod * (window.period + 1));
  }
}

void PeerWindows::Age(Window& window) const {
  const int64_t period = now_.time_since_epoch() / kPeriod;
  if (period == window.period) return;
  window.bytes = {0, period == window.period + 1 ? window.bytes[0] : 0};
  window.period = period;
}

void PeerWindows::Hold(Share& share, uint32_t packets) {
  Window& window = *share.window_;
  if (const int64_t age = window.period - share.period_; age < 2) {
    window.bytes[age] -= uint64_t{share.packets_} * share.packet_bytes_;
  }
  window.bytes[0] += uint64_t{packets} * share.packet_bytes_;
  share.packets_ = packets;
  share.period_ = window.period;
}

void PeerWindows::Admit(Window& window) {
  while (!window.line.empty()) {
    Share& share = *window.line.front();
    if (uint64_t{share.wanted_} * share.packet_bytes_ > window.room()) return;
    window.line.PopFront();
    Hold(share, share.packets_ + share.wanted_);
    share.end_ += std::exchange(share.wanted_, 0);
    admitted_.PushBack(share.qp_);
  }
}

}  // namespace uroce::roce

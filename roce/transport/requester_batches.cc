// Small requests that are posted in a burst mostly differ only in their addresses and data. Their
// frames are the same as those of SendOne(), but the checks and the headers are done once for all.

#include <algorithm>
#include <cstring>

#include "roce/transport/requester.h"

namespace uroce::roce {
namespace {

bool HaveSameHeaders(const SendWork& one, const SendWork& other) {
  return one.opcode == other.opcode && ((one.flags ^ other.flags) & ~kSignaled) == 0 &&
         one.length == other.length && one.rkey == other.rkey &&
         one.immediate_or_key == other.immediate_or_key && one.xrc_srq == other.xrc_srq;
}

}  // namespace

bool Requester::MayBatch() {
  if (queue_.tail() - sending_ < 2 || sending_ != unstarted_ || NextWork() == nullptr) return false;
  const SendWork& first = queue_[sending_];
  return first.length <= kMinPathMtu && first.info->carries_data && (first.flags & kFence) == 0 &&
         HaveSameHeaders(first, queue_[sending_ + 1]) && IsReliable(core_.config.type) &&
         next_ - unacked_ < core_.config.window && core_.environment.memory.watcher() == nullptr;
}

// It stops at anything unusual, such as a full link or a bad lkey, and leaves that to SendOne().
[[gnu::flatten, gnu::noinline]] uint32_t Requester::SendBatch(Link& link, uint32_t most) {
  UROCE_ASSERT(next_ == assigned_ && next_ == sent_);
  SendWork& first = queue_[sending_];
  first.first_packet = next_;
  first.packets = 1;
  first.stretch = 0;
  const Headers headers = HeadersFor(first, 0);
  const FrameBuilder& builder = core_.builder;
  const size_t size = first.length;
  const size_t bytes = builder.FrameBytes(headers.opcode, size);
  std::array<uint8_t, kMaxFrameBytes - kMaxPathMtu + kMinPathMtu> model;
  const ptrdiff_t payload_offset = builder.Write(model.data(), headers, size) - model.data();
  const FrameKind kind = KindOf(first);
  const Accessor accessor = core_.accessor();

  const bool bounded = core_.environment.windows.enabled();
  const auto limit = static_cast<uint32_t>(
      std::min<uint64_t>({most, queue_.tail() - sending_, core_.config.window - (next_ - unacked_),
                          bounded ? WindowsJoined().Spare(share_) : most}));
  uint32_t count = 0;
  for (; count < limit; ++count) {
    const uint64_t index = sending_ + count;
    SendWork& work = queue_[index];
    uint8_t* frame = HaveSameHeaders(work, first) ? link.Reserve(bytes, kind) : nullptr;
    if (frame == nullptr) break;
    std::memcpy(frame, model.data(), bytes);
    builder.Renumber(frame, headers, Psn(next_ + count), work.remote_address);
    if (!FetchPayload(index, accessor, 0, {frame + payload_offset, size})) break;
    link.Commit(bytes, kind, core_.config.number);
    work.first_packet = next_ + count;
    work.packets = 1;
    work.stretch = bounded ? PeerWindows::StretchFor(core_.attributes.path_mtu) : 0;
    queue_.account().Tell(&WorkWatcher::OnSent, index);
  }
  if (count == 0) return 0;

  if (bounded && share_.end() < next_ + count) WindowsJoined().Ask(share_, next_, next_ + count);
  core_.CountSent(bytes, size, count);
  const bool was_waiting = AwaitsAcks();
  unstarted_ = sending_ += count;
  solicited_ = assigned_ = sent_ = next_ += count;
  if (!was_waiting) RestartAckTimer();
  return count;
}

}  // namespace uroce::roce

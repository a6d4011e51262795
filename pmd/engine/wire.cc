#include "pmd/engine/wire.h"

#include "pmd/ipc/rings/ring.h"
#include "roce/wire/icrc.h"

namespace uroce::pmd {

using roce::Counter;

Wire::Wire(const Settings& settings, Network& network, FramePool& pool, WireRecord& record,
           roce::Counters& counters)
    : exists_(settings.HasWire()),
      port_copies_at_once_(settings.udp || !settings.iface.empty()),
      network_(network),
      pool_(pool),
      record_(record),
      counters_(counters) {}

void Wire::Send(roce::Bytes frame) { AddToBurst(pool_.Copy(frame)); }

void Wire::SendInPlace(roce::Bytes frame) {
  AddToBurst(port_copies_at_once_ ? pool_.Borrow(frame) : pool_.Copy(frame));
}

void Wire::AddToBurst(rte_mbuf* frame) {
  if (frame == nullptr) return counters_.Add(Counter::kDropQueueFull);
  if (burst_size_ == burst_.size()) Flush();
  burst_[burst_size_++] = frame;
}

void Wire::Flush() {
  counters_.Add(Counter::kWireTxFrames, burst_size_);
  if (burst_size_ > 0) network_.Transmit({burst_.data(), std::exchange(burst_size_, 0)});
  if (exists_) UpdateRecord();
}

void Wire::UpdateRecord() const {
  const PortFacts facts = network_.Facts();
  // Processes read these for each burst, so only a change is written.
  const auto update = [](auto& shared, auto value) {
    if (shared != value) shared = value;
  };
  update(record_.receive_buffer_bytes, facts.receive_buffer_bytes);
  update(record_.interface, facts.interface);
  update(record_.open, facts.takes_frames_directly);
}

bool Wire::IsSound(const WireFrame& frame, const roce::Packet& packet) {
  if (frame.bytes.size() > kMaxRecordBytes ||
      packet.datagram.size() > network_.devices().front().ethernet_mtu) {
    counters_.Add(Counter::kDropOversize);
  } else if (!frame.icrc_is_right && !roce::HasValidIcrc(packet)) {
    counters_.Add(Counter::kDropBadIcrc);
    network_.ReportBadIcrc(packet.envelope.source);
  } else {
    return true;
  }
  return false;
}

}  // namespace uroce::pmd

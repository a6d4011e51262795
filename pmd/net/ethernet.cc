#include "pmd/net/ethernet.h"

namespace uroce::pmd {

std::optional<EthernetFrame> EthernetFrame::Parse(roce::Bytes frame) {
  if (frame.size() < roce::kEthernetBytes + roce::kVlanBytes) return std::nullopt;
  EthernetFrame parsed{.destination = roce::LoadRaw<roce::Mac>(frame.data()),
                       .source = roce::LoadRaw<roce::Mac>(&frame[6]),
                       .ether_type = roce::Load16(&frame[12]),
                       .payload = frame.subspan(roce::kEthernetBytes)};
  if (parsed.ether_type == roce::kEtherTypeVlan) {
    const uint16_t id = roce::Load16(parsed.payload.data()) & kVlanIdMask;
    if (id != 0) parsed.vlan = id;
    parsed.ether_type = roce::Load16(&parsed.payload[2]);
    parsed.payload = parsed.payload.subspan(roce::kVlanBytes);
  }
  return parsed;
}

std::span<rte_mbuf*> KeepSendable(std::span<rte_mbuf*> frames, const DeviceState& device,
                                  roce::Counters& counters) {
  return FilterFrames(frames, [&](roce::Bytes bytes) {
    const std::optional<EthernetFrame> frame = EthernetFrame::Parse(bytes);
    if (frame && frame->payload.size() > device.ethernet_mtu) {
      counters.Add(roce::Counter::kDropOversize);
    } else if (!device.link_up) {
      counters.Add(roce::Counter::kDropLinkDown);
    } else {
      return true;
    }
    return false;
  });
}

size_t SendThrough(FrameSender& sender, std::span<rte_mbuf*> frames, roce::Counters& counters) {
  std::array<roce::MutableBytes, kMaxBurst> bytes;
  const size_t count = std::min(frames.size(), bytes.size());
  std::ranges::transform(frames.first(count), bytes.begin(), BytesOf);
  const size_t taken = sender.Send({bytes.data(), count}, counters);
  FreeFrames(frames.first(taken));
  return taken;
}

}  // namespace uroce::pmd

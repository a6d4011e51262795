#include "faults/stage.h"

#include <algorithm>
#include <cmath>

#include "roce/mix.h"
#include "roce/wire/traffic_class.h"

namespace uroce::faults {
namespace {

using enum FaultKind;
using roce::Duration;

constexpr size_t kLeastSweptEntries = 4096;
// The Ethernet header, the preamble, the frame check sequence and the gap between frames.
constexpr size_t kFramingBytes = 38;
constexpr double kDefaultQueueBytes = 16 << 20;
// Keeps a link busy while its sender waits for a core.
constexpr double kSenderLeadSeconds = 0.01;

Duration UpTo(Duration most, uint64_t noise) { return Duration(noise % (most.count() + 1)); }

bool IsReliable(const roce::Packet& packet) {
  const roce::Service service = roce::ServiceOf(packet.opcode);
  return service == roce::Service::kRc || service == roce::Service::kXrc;
}

// Whether it tells the packets of one connection apart.
bool PicksPackets(const FaultLimits& limits) {
  return limits.classes.any() || !limits.packets.empty() || !limits.retries.empty();
}

// How much of a queue a sender may fill before it has to wait. A sender's frames wait in one line,
// so where the limit is only for some of them, it waits as late as it can.
double LeadBytes(const Fault& fault, double room) {
  const FaultLimits& limits = fault.limits;
  const bool whole_link = !PicksPackets(limits) && limits.qps.empty() && limits.devices.empty() &&
                          limits.addresses.empty();
  const double lead = whole_link ? fault.bits_per_second / 8 * kSenderLeadSeconds : room;
  return std::max(std::min(lead, room / 2), static_cast<double>(fault.mark_bytes.value_or(0)));
}

uint32_t PickBit(const roce::Packet& packet, uint64_t noise) {
  return static_cast<uint32_t>(noise % ((packet.payload.size() + roce::kIcrcBytes) * 8));
}

}  // namespace

template <typename Key>
roce::Time& Stage::FreeTimes<Key>::At(const Key& key, roce::Time now) {
  if (times_.size() > std::max(kLeastSweptEntries, 2 * size_after_sweep_)) {
    absl::erase_if(times_, [now](const auto& entry) { return entry.second <= now; });
    size_after_sweep_ = times_.size();
  }
  roce::Time& time = times_[key];
  return time = std::max(time, now);
}

void Stage::Remove(const Fault& fault) {
  absl::erase_if(queues_.all(), [&](const auto& queue) { return queue.first.first == &fault; });
  injector_.Remove(fault);
}

void Stage::ForgetDelayedFrames() {
  queues_ = {};
  lines_ = {};
}

Fate Stage::Pass(const Route& route, const roce::Packet& packet, roce::Time now) {
  Fate fate{.strikes = injector_.Decide(route, packet, now)};
  Arrival arrival;
  Duration on_line{};
  Duration alone{};
  Duration copy_delay{};
  for (const auto& [fault, noise] : fate.strikes) {
    fate.struck[static_cast<size_t>(fault->kind)] = fault;
    switch (fault->kind) {
      case kQpError:
      case kFatal:
        fate.fails_receiver = fault->limits.direction == Direction::kRx ||
                              !IsInside(fault->limits, route.from, packet.envelope.source);
        [[fallthrough]];
      case kLoss:
      case kBlackHole:
      case kPartition:
      case kLinkDown:
      case kPowerOff:
        fate.dropped_by = fault;
        break;
      case kDuplicate:
        copy_delay = UpTo(fault->time, noise);
        break;
      case kReorder:
        // At least half, so that it is overtaken even when it is the only one.
        alone += fault->time - UpTo(fault->time / 2, noise);
        break;
      case kCorrupt:
        arrival.flipped_bit = PickBit(packet, noise);
        break;
      case kDelay:
        (PicksPackets(fault->limits) ? alone : on_line) += fault->time;
        break;
      case kJitter:
        on_line += UpTo(fault->time, noise);
        break;
      case kEcn:
        fate.marked_by = fault;
        break;
      case kRnr:
        arrival.finds_no_receive = true;
        break;
      case kRate:    // Below, since a frame that is dropped takes no room in a queue.
      case kStatus:  // These strike no frame.
      case kPause:
      case kKill:
      case kFailVerb:
        break;
    }
  }
  Duration queued{};
  for (const auto& [fault, noise] : fate.strikes) {
    if (fault->kind != kRate || fate.dropped_by != nullptr) continue;
    queued = std::max(queued, Enqueue(*fault, route, packet, now, fate));
  }
  if (fate.dropped_by != nullptr) return fate;

  arrival.delay = KeepOrder(route, packet, now, queued + on_line) + alone;
  arrival.marked = fate.marked_by != nullptr;
  fate.arrivals.push_back(arrival);
  if (fate.By(kDuplicate) != nullptr) {
    arrival.delay += copy_delay;
    arrival.is_copy = true;
    arrival.flipped_bit.reset();
    fate.arrivals.push_back(arrival);
  }
  return fate;
}

Duration Stage::Enqueue(const Fault& fault, const Route& route, const roce::Packet& packet,
                        roce::Time now, Fate& fate) {
  const End& end = fault.limits.direction == Direction::kRx ? route.to : route.from;
  roce::Time& empty_at = queues_.At({&fault, end.host}, now);
  const double bytes_per_ns = fault.bits_per_second / 8 / std::nano::den;
  const auto time_for = [&](double bytes) { return Duration(std::llround(bytes / bytes_per_ns)); };
  const double queued = static_cast<double>((empty_at - now).count()) * bytes_per_ns;
  const double one_second = fault.bits_per_second / 8;
  const double room = fault.queue_bytes ? static_cast<double>(*fault.queue_bytes)
                                        : std::min(kDefaultQueueBytes, one_second);
  // With a size it is a switch's queue, of which the sender knows nothing.
  const bool holds_sender = route.sender_can_wait && !fault.queue_bytes;
  if (queued > room && !(holds_sender && IsReliable(packet))) {
    fate.dropped_by = &fault;
    return {};
  }
  if (fault.mark_bytes && queued > static_cast<double>(*fault.mark_bytes) &&
      packet.opcode != roce::kCnpOpcode) {
    fate.marked_by = &fault;
  }
  empty_at += time_for(static_cast<double>(packet.datagram.size() + kFramingBytes));
  const Duration wait = empty_at - now;
  if (holds_sender) {
    fate.held = std::max(fate.held, wait);
    fate.sender_waits = std::max(fate.sender_waits, wait - time_for(LeadBytes(fault, room)));
  }
  return wait;
}

Duration Stage::KeepOrder(const Route& route, const roce::Packet& packet, roce::Time now,
                          Duration delay) {
  if (delay == Duration() && lines_.all().empty()) return delay;
  // One flow of datagrams may go to many receivers.
  const auto address =
      roce::LoadRaw<std::array<uint64_t, 2>>(packet.envelope.destination.bytes.data());
  uint64_t line = route.flow * 2 + (packet.info().Has(roce::kResponse) ? 1 : 0);
  for (const uint64_t part : {address[0], address[1], uint64_t{packet.destination_qp}}) {
    line = roce::Mix(line) ^ part;
  }
  roce::Time& last_arrival = lines_.At(line, now);
  last_arrival = std::max(last_arrival, now + delay);
  return last_arrival - now;
}

void MarkCongestion(roce::MutableBytes frame) {
  constexpr size_t kChecksumAt = 10;
  const bool tagged = roce::Load16(&frame[12]) == roce::kEtherTypeVlan;
  uint8_t* ip = &frame[roce::kEthernetBytes + (tagged ? roce::kVlanBytes : 0)];
  if (ip[0] >> 4 == 6) {
    ip[1] |= roce::kEcnMarked << 4;
    return;
  }
  ip[1] |= roce::kEcnMarked;
  roce::Store16(ip + kChecksumAt, 0);
  roce::Store16(ip + kChecksumAt, ~roce::OnesComplementSum({ip, roce::kIpv4Bytes}));
}

void FlipBit(roce::MutableBytes frame, uint32_t bit) {
  // The datagram may end before the frame does.
  roce::Packet packet;
  roce::ParseFrame(frame, packet);
  const size_t end = packet.datagram.data() - frame.data() + packet.datagram.size();
  frame[end - 1 - bit / 8] ^= static_cast<uint8_t>(1U << bit % 8);
}

}  // namespace uroce::faults

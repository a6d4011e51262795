#include "faults/injector.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "roce/mix.h"

namespace uroce::faults {
namespace {

using enum FaultKind;
using roce::Mix;

constexpr size_t kMaxRememberedAttempts = 4096;

bool Has(const Ranges& ranges, uint64_t number) {
  return std::ranges::any_of(ranges, [number](const Range& range) { return range.Has(number); });
}

bool TakesTime(FaultKind kind) { return kind == kDelay || kind == kJitter || kind == kRate; }

// Whether it stops all frames, whatever came before them.
bool IsCut(const Fault& fault) {
  return (fault.kind == kPartition || fault.kind == kLinkDown || fault.kind == kPowerOff) &&
         fault.probability == 1 && fault.limits.packets.empty() && fault.limits.retries.empty();
}

bool ConcernsEnds(const Fault& fault, const Route& route, const roce::Envelope& envelope) {
  const FaultLimits& limits = fault.limits;
  const bool from = IsInside(limits, route.from, envelope.source);
  const bool to = IsInside(limits, route.to, envelope.destination);
  if (fault.kind == kPartition &&
      (limits.NamesAnEnd() ? from == to : from == to && route.from.host == route.to.host)) {
    return false;
  }
  if (limits.direction != Direction::kBoth) return limits.direction == Direction::kTx ? from : to;
  // Two engines that both have a delay then give each frame that delay once.
  return (from || to) && (route.from.local || !TakesTime(fault.kind));
}

bool TakesAReceive(const roce::Packet& packet) {
  const roce::OpcodeInfo& info = packet.info();
  return packet.destination_qp != roce::kManagementQp &&
         info.Has(info.message == roce::Message::kSend ? roce::kFirst : roce::kImmediate);
}

bool ConcernsPacket(const Fault& fault, const Route& route, const roce::Packet& packet) {
  const size_t packet_class = ExactClassOf(packet);
  const bool is_request = !packet.info().Has(roce::kResponse) && packet_class < kCmClass &&
                          packet_class != roce::kCnpOpcode;
  const FaultLimits& limits = fault.limits;
  if (limits.classes.any() ? !limits.classes[packet_class]
                           : !limits.packets.empty() && !is_request) {
    return false;
  }
  switch (fault.kind) {
    case kBlackHole:
      return packet.datagram.size() > fault.largest_bytes;
    case kEcn:
      return packet_class != roce::kCnpOpcode;
    case kRnr:
      // An XRC request may wait in the engine, which keeps nothing but its bytes.
      return route.to.local && TakesAReceive(packet) && !packet.info().Has(roce::kXrcEth);
    case kQpError:
    case kFatal:
      return packet_class < kCmClass;
    default:
      return !fault.ActsOnACall();
  }
}

}  // namespace

bool Fits(const FaultLimits& limits, const End& end) {
  const auto is_named = [&end](const std::string& process) {
    return process == end.name || (end.pid != 0 && process == absl::StrCat(end.pid)) ||
           (end.namesake != 0 && process == absl::StrCat(std::string(end.name), ":", end.namesake));
  };
  return (limits.processes.empty() || std::ranges::any_of(limits.processes, is_named)) &&
         (limits.hosts.empty() || Has(limits.hosts, end.cluster_host)) &&
         (limits.qps.empty() || Has(limits.qps, end.qp)) &&
         (limits.devices.empty() || (end.local && Has(limits.devices, end.device)));
}

bool IsInside(const FaultLimits& limits, const End& end, const roce::Gid& address) {
  if (!limits.NamesAnEnd()) return end.local;
  return Fits(limits, end) &&
         (limits.addresses.empty() || std::ranges::count(limits.addresses, address) > 0);
}

uint32_t Injector::Flow::Attempts::Count(int64_t offset, bool seen_before) {
  if (by_offset.size() >= kMaxRememberedAttempts) {
    absl::erase_if(by_offset, [this, offset](const auto& entry) {
      if (std::abs(entry.first - offset) <= int64_t{kMaxRememberedAttempts / 4}) return false;
      forgotten_up_to = std::max(forgotten_up_to, entry.first);
      return true;
    });
  }
  const auto [entry, is_new] = by_offset.try_emplace(offset, 0);
  // A packet whose count is gone must not meet the same fate again, or it would never get through.
  if (is_new && offset <= forgotten_up_to) entry->second = ++guesses;
  if (seen_before) entry->second = std::max(entry->second, 1U);
  return entry->second++;
}

// Responses share the offsets of their requests, because which ACK comes first is up to timing.
Injector::Place Injector::Flow::Locate(const roce::Headers& headers) {
  const roce::OpcodeInfo& info = headers.info();
  if (headers.opcode == roce::kCnpOpcode) return {true, --congestion_notices_, 0};
  const int64_t offset = newest_offset_ += headers.psn.Since(newest_psn_.value_or(headers.psn));
  newest_psn_ = headers.psn;
  if (!info.Has(roce::kResponse)) {
    // A read is asked for again from the middle, with a PSN that no request has had.
    const bool resumed = info.message == roce::Message::kRead && offset <= highest_read_response_;
    return {false, offset, requests_.Count(offset, resumed)};
  }
  if (info.message == roce::Message::kReadResponse) {
    highest_read_response_ = std::max(highest_read_response_, offset);
  }
  return {true, offset,
          (ClassOf(headers) >= kNakClass ? refusals_ : responses_).Count(offset, false)};
}

const Fault& Injector::Add(const Fault& fault, roce::Time now) {
  uint64_t salt = static_cast<uint64_t>(fault.kind) << 32;
  while (std::ranges::count(rules_, salt, &Rule::salt) > 0) ++salt;
  rules_.push_back({fault, now, salt});
  return rules_.back().fault;
}

void Injector::Remove(const Fault& fault) {
  rules_.remove_if([&fault](const Rule& rule) { return &rule.fault == &fault; });
  if (rules_.empty()) flows_.clear();
}

void Injector::Forget(uint64_t flow) {
  flows_.erase(flow);
  for (Rule& rule : rules_) rule.tallies.erase(flow);
}

Strikes Injector::Decide(const Route& route, const roce::Packet& packet, roce::Time now) {
  const Frame frame{route, flows_[route.flow].Locate(packet)};
  Strikes strikes;
  for (Rule& rule : rules_) {
    const Fault& fault = rule.fault;
    if (route.to_members && fault.kind == kPartition && IsCut(fault)) continue;
    if (!fault.limits.window.IsOpen(now - rule.since) || !ConcernsPacket(fault, route, packet) ||
        !ConcernsEnds(fault, route, packet.envelope) || !IsCounted(rule, frame)) {
      continue;
    }
    const uint64_t draw = Draw(rule, frame);
    if (static_cast<double>(draw >> 11) * 0x1p-53 >= fault.probability) continue;
    strikes.push_back({&fault, Mix(draw + frame.place.offset)});
  }
  return strikes;
}

const Fault* Injector::Separates(const Route& route, const roce::Packet& packet,
                                 roce::Time now) const {
  for (const Rule& rule : rules_) {
    const Fault& fault = rule.fault;
    if (IsCut(fault) && fault.limits.window.IsOpen(now - rule.since) &&
        ConcernsPacket(fault, route, packet) && ConcernsEnds(fault, route, packet.envelope)) {
      return &fault;
    }
  }
  return nullptr;
}

bool Injector::IsCounted(Rule& rule, const Frame& frame) {
  const FaultLimits& limits = rule.fault.limits;
  const Place& place = frame.place;
  if (limits.packets.empty()) return limits.retries.empty() || Has(limits.retries, place.attempt);
  Tally& tally = rule.tallies[frame.route.flow][place.response ? 1 : 0];
  if (place.attempt > 0) {
    return Has(limits.retries, place.attempt) &&
           std::ranges::any_of(tally.offsets, [&place](const auto& offsets) {
             return place.offset >= offsets.first && place.offset <= offsets.second;
           });
  }
  ++tally.packets;
  tally.offsets.resize(limits.packets.size(), {INT64_MAX, INT64_MIN});
  for (size_t i = 0; i < limits.packets.size(); ++i) {
    if (!limits.packets[i].Has(tally.packets)) continue;
    auto& [lowest, highest] = tally.offsets[i];
    lowest = std::min(lowest, place.offset);
    highest = std::max(highest, place.offset);
  }
  return Has(limits.packets, tally.packets) && (limits.retries.empty() || Has(limits.retries, 0));
}

uint64_t Injector::Draw(const Rule& rule, const Frame& frame) const {
  const Place& place = frame.place;
  const uint64_t stream = Mix(Mix(seed_) + frame.route.identity * 2 + (place.response ? 1 : 0));
  const uint64_t burst = rule.fault.burst;
  const uint64_t block = (place.offset + stream % burst) / burst;
  return Mix(Mix(Mix(stream + block) + place.attempt) + rule.salt);
}

}  // namespace uroce::faults

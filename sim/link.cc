#include "sim/link.h"

#include <algorithm>

#include "roce/wire/icrc.h"
#include "roce/wire/traffic_class.h"

namespace uroce::sim {

Faults LinkConfig::AllFaults() const {
  Faults all = faults.ToFaults(max_extra_delay);
  std::ranges::remove_copy_if(more_faults, std::back_inserter(all), &Fault::ActsInAProcess);
  return all;
}

bool Link::Full() const {
  return departures_.size() == config_.capacity && departures_.front() > now_;
}

uint8_t* Link::Reserve(size_t bytes, roce::FrameKind /*kind*/) {
  if (Full()) return nullptr;
  reserved_.resize(bytes);
  return reserved_.data();
}

void Link::Commit(size_t bytes, roce::FrameKind /*kind*/, uint32_t source_qp) {
  reserved_.resize(bytes);
  roce::SealFrame(reserved_);
  const FaultDecision fate = Decide(source_qp);
  const roce::Time due = Serialize(bytes) + config_.latency + fate.delay;
  if (fate.dropped_by != nullptr) return;

  if (fate.marked_by != nullptr) MarkCongestion(reserved_);
  if (fate.By(FaultKind::kDuplicate) != nullptr) {
    in_flight_.emplace(due + fate.copy_delay, reserved_);
  }
  if (fate.By(FaultKind::kCorrupt) != nullptr) {
    const uint64_t bit = fate.noise % (bytes * 8);
    reserved_[bit / 8] ^= static_cast<uint8_t>(1U << bit % 8);
  }
  in_flight_.emplace(due, std::move(reserved_));
}

// Returns when the frame's last bit leaves.
roce::Time Link::Serialize(size_t bytes) {
  const uint64_t bits = (bytes + roce::kWireOverheadBytes) * 8;
  const uint64_t rate = config_.bits_per_second;
  const roce::Time start = departures_.empty() ? now_ : std::max(now_, departures_.back());
  departures_.push_back(start + roce::Duration((bits * std::nano::den + rate - 1) / rate));
  if (departures_.size() > config_.capacity) departures_.pop_front();
  return departures_.back();
}

FaultDecision Link::Decide(uint32_t source_qp) {
  roce::Packet packet;
  if (injector_.empty() || ParseFrame(reserved_, packet) != roce::ParseResult::kOk) {
    return {};
  }
  const uint64_t next_flow = flow_of_qp_.size();
  const uint64_t identity = flow_of_qp_.try_emplace(source_qp, next_flow).first->second;
  // The responses on a link are to requests that came the other way, with PSNs of their own.
  return injector_.Decide({.flow = identity * 2 + (packet.info().Has(roce::kResponse) ? 1 : 0),
                           .identity = identity,
                           .from = {.host = 1, .qp = source_qp},
                           .to = {.host = 2, .qp = packet.destination_qp}},
                          packet, now_);
}

std::optional<Frame> Link::TakeArrival() {
  if (in_flight_.empty() || in_flight_.begin()->first > now_) return std::nullopt;
  return std::move(in_flight_.extract(in_flight_.begin()).mapped());
}

roce::Time Link::NextEvent() const {
  const roce::Time arrival = in_flight_.empty() ? roce::kNever : in_flight_.begin()->first;
  return Full() ? std::min(arrival, departures_.front()) : arrival;
}

}  // namespace uroce::sim

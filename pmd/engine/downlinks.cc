#include "pmd/engine/downlinks.h"

#include <algorithm>

namespace uroce::pmd {
namespace {

bool IsOneSided(const roce::Packet& packet) {
  return !packet.info().Has(roce::kResponse | roce::kImmediate) &&
         packet.info().message != roce::Message::kSend;
}

}  // namespace

Downlinks::Downlinks(ProcessTable& processes, roce::Counters& counters)
    : processes_(processes), counters_(counters) {
  copier_.AllowStreaming();
}

void Downlinks::DeliverFrame(LaneId to, const Record& frame, const roce::Packet& packet) {
  Lane* lane = processes_.Find(to);
  const Attention needed = IsOneSided(packet) ? Attention::kOneSided : Attention::kAnything;
  if (lane != nullptr && Write(to, *lane, frame, lane->frame_limit(), needed)) {
    counters_.Add(roce::Counter::kEngineForwarded);
  }
}

void Downlinks::Deliver(LaneId to, const Record& record) {
  if (Lane* lane = processes_.Find(to)) {
    Write(to, *lane, record, lane->downlink.capacity(), Attention::kAnything);
  }
}

bool Downlinks::Write(LaneId id, Lane& lane, const Record& record, size_t limit, Attention needed) {
  if (!held_.contains(id) && WriteIfItFits(id, lane, record, limit, needed)) return true;
  // Frames leave some room here too.
  if (held_bytes_ >=
      (limit < lane.downlink.capacity() ? most_held_bytes_ / 4 * 3 : most_held_bytes_)) {
    counters_.Add(roce::Counter::kDropQueueFull);
    return false;
  }
  held_bytes_ += sizeof(Held) + record.bytes.size();
  held_[id].push_back(
      {record.kind, record.tag, {record.bytes.begin(), record.bytes.end()}, limit, needed});
  return true;
}

bool Downlinks::Refill() {
  const size_t before = held_bytes_;
  for (auto entry = held_.begin(); entry != held_.end();) {
    auto& [id, records] = *entry;
    for (Lane* lane = processes_.Find(id); !records.empty(); records.pop_front()) {
      const Held& next = records.front();
      if (lane != nullptr &&
          !WriteIfItFits(id, *lane, {next.kind, next.tag, next.bytes}, next.limit, next.needed)) {
        break;
      }
      held_bytes_ -= sizeof(Held) + next.bytes.size();
    }
    entry = records.empty() ? held_.erase(entry) : std::next(entry);
  }
  return held_bytes_ < before;
}

void Downlinks::RequestWakes() {
  for (const auto& [id, records] : held_) {
    if (Lane* lane = processes_.Find(id)) lane->downlink.RequestWake(lane->frame_limit());
  }
}

bool Downlinks::WriteIfItFits(LaneId id, Lane& lane, const Record& record, size_t limit,
                              Attention needed) {
  uint8_t* room = lane.downlink.Reserve(record.bytes.size(), limit);
  if (room == nullptr) return false;
  if (!record.bytes.empty()) copier_.Copy(room, record.bytes.data(), record.bytes.size());
  lane.downlink.Commit(record.kind, record.tag, record.bytes.size());
  Attention& least = unpublished_.try_emplace(id, needed).first->second;
  least = std::min(least, needed);
  return true;
}

void Downlinks::Publish() {
  for (const auto& [id, needed] : unpublished_) {
    Lane* lane = processes_.Find(id);
    if (lane != nullptr && lane->downlink.Publish()) lane->bell.Ring(needed);
  }
  unpublished_.clear();
}

}  // namespace uroce::pmd

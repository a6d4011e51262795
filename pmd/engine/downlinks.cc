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
  uint8_t* room = lane.downlink.Reserve(record.bytes.size(), limit);
  if (room == nullptr) {
    counters_.Add(roce::Counter::kDropQueueFull);
    return false;
  }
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

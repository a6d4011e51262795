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

void Downlinks::DeliverFrame(ProcessId to, const Record& frame, const roce::Packet& packet) {
  Process* process = processes_.Find(to);
  const Attention needed = IsOneSided(packet) ? Attention::kOneSided : Attention::kAnything;
  if (process != nullptr && Write(*process, frame, process->frame_limit(), needed)) {
    counters_.Add(roce::Counter::kEngineForwarded);
  }
}

void Downlinks::Deliver(ProcessId to, const Record& record) {
  if (Process* process = processes_.Find(to)) {
    Write(*process, record, process->downlink.capacity(), Attention::kAnything);
  }
}

bool Downlinks::Write(Process& process, const Record& record, size_t limit, Attention needed) {
  uint8_t* room = process.downlink.Reserve(record.bytes.size(), limit);
  if (room == nullptr) {
    counters_.Add(roce::Counter::kDropQueueFull);
    return false;
  }
  if (!record.bytes.empty()) copier_.Copy(room, record.bytes.data(), record.bytes.size());
  process.downlink.Commit(record.kind, record.tag, record.bytes.size());
  Attention& least = unpublished_.try_emplace(process.id, needed).first->second;
  least = std::min(least, needed);
  return true;
}

void Downlinks::Publish() {
  for (const auto& [id, needed] : unpublished_) {
    Process* process = processes_.Find(id);
    if (process != nullptr && process->downlink.Publish()) process->bell.Ring(needed);
  }
  unpublished_.clear();
}

}  // namespace uroce::pmd

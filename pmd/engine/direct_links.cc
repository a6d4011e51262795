#include "pmd/engine/direct_links.h"

#include "pmd/ipc/control/fault_messages.h"

namespace uroce::pmd {

DirectLinks::DirectLinks(ControlServer& server, ProcessTable& processes, Inlets& inlets)
    : processes_(processes), inlets_(inlets) {
  server.Handle<MoveLink>(
      [this](Connection& from, const MoveLink& move, Message&) { OnMoveLink(from, move.reader); });
  server.Handle<LinkDrained>([this](Connection& from, const LinkDrained& drained, Message&) {
    OnLinkDrained(from, drained.writer);
  });
}

void DirectLinks::OnProcessGone(ProcessId id) {
  // What a dead writer has left in its new ring still has to wait for the old one.
  std::erase_if(links_, [id](const auto& entry) {
    const auto& [writer, reader] = entry.first;
    return reader == id || (writer == id && entry.second.state != State::kAwaitsReader);
  });
}

void DirectLinks::MoveAll() {
  for (auto& [ends, link] : links_) {
    if (link.state == State::kAwaitsReader) continue;
    link.state = State::kAwaitsWriter;
    processes_.Find(ends.first)->Notify(LinkMustMove{ends.second});
  }
}

std::optional<ProcessId> DirectLinks::Awaited() const {
  for (const auto& [ends, link] : links_) {
    if (link.state == State::kAwaitsWriter) return ends.first;
    if (link.state == State::kAwaitsReader) return ends.second;
  }
  return std::nullopt;
}

void DirectLinks::OnMoveLink(Connection& writer, ProcessId reader) {
  const auto link = links_.find({writer.id(), reader});
  if (link == links_.end() || link->second.state != State::kAwaitsWriter) {
    return writer.Refuse(ENOENT);
  }
  const Descriptor file = CreateRingFile(link->second.ring_bytes);
  RingReader ring(file);
  if (!ring.valid()) return writer.Refuse(ENOSPC);
  inlets_.Add(std::move(ring), writer.id(), reader);
  inlets_.SetPaused(writer.id(), reader, true);
  link->second.state = State::kAwaitsReader;
  processes_.Find(reader)->Notify(LinkEnded{writer.id()});
  writer.Reply(MoveLink::Reply{kEngineSlot}, {}, {{file.get(), processes_.engine_bell().fd()}});
}

void DirectLinks::OnLinkDrained(Connection& reader, ProcessId writer) {
  const auto link = links_.find({writer, reader.id()});
  if (link == links_.end() || link->second.state != State::kAwaitsReader) {
    return reader.Refuse(ENOENT);
  }
  links_.erase(link);
  inlets_.SetPaused(writer, reader.id(), false);
  reader.Reply();
  on_moved_();
}

}  // namespace uroce::pmd

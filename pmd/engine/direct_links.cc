#include "pmd/engine/direct_links.h"

namespace uroce::pmd {

DirectLinks::DirectLinks(const Settings& settings, ControlServer& server, ProcessTable& processes,
                         Inlets& inlets)
    : settings_(settings), processes_(processes), inlets_(inlets) {
  server.HandleNotice<OpenLink>([this](Connection& from, const OpenLink& link, Message& message) {
    Process* writer = processes_.Find(from.id());
    if (writer != nullptr && link.ends.from.process == from.id()) {
      OnOpen(*writer, link.ends, message);
    }
  });
  server.Handle<HandOverLink>([this](Connection& from, const HandOverLink& link, Message&) {
    OnHandOver(from, link.ends);
  });
}

void DirectLinks::OnOpen(Process& writer, const LinkEnds& ends, const Message& message) {
  const Lane* from = processes_.Find(ends.from);
  const Lane* to = processes_.Find(ends.to);
  if (to == nullptr) {
    writer.Notify(PeerGone{ends.to.process});
    return;
  }
  RingReader ring;
  if (message.descriptors.size() == 1) ring = RingReader(message.descriptors.front());
  if (from == nullptr || !ring.valid() || writer.links.size() == size_t{kMaxLanes} * kMaxLinks ||
      !writer.links.insert(ends).second) {
    writer.Notify(LinkRefused{ends});
    return;
  }
  if (settings_.BypassesEngine()) {
    ring.SetReaderSlot(to->slot);
    if (processes_.Find(ends.to.process)
            ->Notify(LinkOpened{ends, from->slot}, {}, {{message.descriptors.front().get()}})) {
      rings_[ends] = {std::move(ring)};
      return;
    }
  }
  inlets_.Add(std::move(ring), ends);
}

void DirectLinks::OnProcessGone(ProcessId id) {
  // A reader that was asked for the ring of a dead writer leaves its frames to the engine.
  std::erase_if(rings_, [id](const auto& entry) {
    const LinkEnds& ends = entry.first;
    return ends.to.process == id || (ends.from.process == id && !entry.second.moving);
  });
}

void DirectLinks::MoveAll() {
  for (auto& [ends, direct] : rings_) {
    if (!std::exchange(direct.moving, true)) {
      processes_.Find(ends.to.process)->Notify(LinkWanted{ends});
    }
  }
}

std::optional<ProcessId> DirectLinks::Awaited() const {
  for (const auto& [ends, direct] : rings_) {
    if (direct.moving) return ends.to.process;
  }
  return std::nullopt;
}

void DirectLinks::OnHandOver(Connection& reader, const LinkEnds& ends) {
  if (ends.to.process != reader.id() || !rings_.contains(ends)) return reader.Refuse(ENOENT);
  inlets_.Add(std::move(rings_.extract(ends).mapped().ring), ends);
  reader.Reply();
  on_moved_();
}

}  // namespace uroce::pmd

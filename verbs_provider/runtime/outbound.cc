#include "verbs_provider/runtime/outbound.h"

#include <algorithm>

#include "pmd/ipc/control/fault_messages.h"

namespace uroce::verbs_provider {
namespace {

constexpr size_t kFewLocatedQps = 256;
constexpr size_t kMaxLocatedQps = 1 << 17;

}  // namespace

Outbound::Outbound(EngineClient& engine, pmd::Board& board, PortState& port, Outlet uplink)
    : engine_(engine),
      board_(board),
      port_(port),
      uplink_outlet_(std::make_shared<Outlet>(std::move(uplink))) {
  links_.push_back(
      {pmd::kEngineId, std::make_unique<PeerLink>(port_, pmd::kEngineId, uplink_outlet_)});
}

PeerLink& Outbound::LinkTo(const roce::Path& path, uint32_t destination_qp,
                           const pmd::QpRecordTable& records) {
  if (!path.local) return uplink();
  const uint64_t key = uint64_t{path.device} << 32 | destination_qp;
  if (const auto found = located_.find(key); found != located_.end()) return *found->second;
  const auto owner = engine_.Call(pmd::LocateQp{path.device, destination_qp});
  if (owner.error != 0) return uplink();
  if (located_.size() >= forget_at_size_) ForgetClosedQps(records);
  return *(located_[key] = &LinkTo(owner.reply));
}

// Or a server's memory would grow with each connection that it has ever had.
void Outbound::ForgetClosedQps(const pmd::QpRecordTable& records) {
  std::erase_if(located_, [&records](const auto& entry) {
    const roce::QpRecord* record = records.Find(static_cast<uint32_t>(entry.first));
    return records.valid() && (record == nullptr || record->fate != roce::QpRecord::Fate::kOpen);
  });
  if (located_.size() >= kMaxLocatedQps) located_.clear();
  forget_at_size_ = std::max(2 * located_.size(), kFewLocatedQps);
}

PeerLink& Outbound::LinkTo(pmd::ProcessId peer) {
  for (const Entry& entry : links_) {
    if (entry.peer == peer) return *entry.link;
  }
  auto opened = engine_.Call(pmd::OpenLink{peer});
  if (opened.error == ENOENT || opened.error == EIO) return uplink();
  links_.push_back({peer, std::make_unique<PeerLink>(port_, peer, OutletOf(opened))});
  return *links_.back().link;
}

std::shared_ptr<Outlet> Outbound::OutletOf(pmd::Answer<pmd::OpenLink::Reply>& opened) const {
  if (opened.descriptors.size() != 2 || opened.reply.reader_slot >= pmd::kMaxProcesses) {
    return uplink_outlet_;
  }
  pmd::RingWriter ring(opened.descriptors[0]);
  if (!ring.valid()) return uplink_outlet_;
  return std::make_shared<Outlet>(
      std::move(ring),
      pmd::Doorbell(board_.slots[opened.reply.reader_slot], std::move(opened.descriptors[1])));
}

void Outbound::MoveToEngine(pmd::ProcessId peer) {
  Flush();
  auto moved = engine_.Call(pmd::MoveLink{peer});
  const auto entry = std::ranges::find(links_, peer, &Entry::peer);
  if (moved.error == 0 && entry != links_.end()) entry->link->SetOutlet(OutletOf(moved));
}

void Outbound::OnPeerGone(pmd::ProcessId peer, roce::Adapter& adapter) {
  const auto found = std::find_if(links_.begin() + 1, links_.end(),
                                  [peer](const Entry& entry) { return entry.peer == peer; });
  if (found == links_.end()) return;
  const std::unique_ptr<PeerLink> link = std::move(found->link);
  links_.erase(found);
  for (auto& [key, located] : located_) {
    if (located == link.get()) located = &uplink();
  }
  adapter.Abandon(*link);
}

void Outbound::SendControlRecords() {
  port_.control_records_owed = false;
  for (const Entry& entry : links_) port_.control_records_owed |= entry.link->SendControlRecords();
}

void Outbound::RequestWakes() const {
  for (const Entry& entry : links_) {
    if (entry.link->waiting_qps() > 0) entry.link->outlet().RequestWake();
  }
}

}  // namespace uroce::verbs_provider

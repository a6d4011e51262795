#include "pmd/nldev/nic_inventory.h"

#include <algorithm>
#include <map>
#include <set>

#include "pmd/cm/cm_service.h"
#include "pmd/cm/id.h"
#include "pmd/engine/process_table.h"
#include "pmd/ipc/settings/capabilities.h"

namespace uroce::pmd::nldev {
namespace {

// These keep the size of an answer within bounds.
constexpr size_t kMaxResourcesListed = 1 << 20;
constexpr size_t kMaxRangesOfQps = 64;

// A copy of a record in a process's table.
struct Held {
  const Process* process;
  uint32_t place;
  ResourceRecord record;

  // Unique in the engine.
  uint32_t NumberAt(uint32_t at) const {
    return at * kMaxProcesses + process->first_slot / kMaxLanes;
  }
  void AddParent(AttributeList& attributes, uint16_t type) const {
    if (record.parent != 0) attributes.U32(type, NumberAt(record.parent));
  }
};

std::vector<Held> HeldOn(const ProcessTable& processes, uint32_t host, uint32_t device,
                         ResourceKind kind) {
  std::vector<Held> found;
  for (const auto& [id, process] : processes.all()) {
    const ResourceTable* table = process.resource_table();
    if (table == nullptr || process.host != host) continue;
    const uint32_t last = std::min(uint32_t{table->last_place}, ResourceTable::kMaxListed);
    for (uint32_t place = 1; place <= last && found.size() < kMaxResourcesListed; ++place) {
      const ResourceRecord record = table->records[place];
      if (record.listed() && record.device == device && record.kind == kind) {
        found.push_back({&process, place, record});
      }
    }
  }
  return found;
}

Resource Describe(const Held& held) {
  const ResourceRecord& record = held.record;
  Resource resource{.number = held.NumberAt(held.place)};
  AttributeList& attributes = resource.attributes.U32(RDMA_NLDEV_ATTR_RES_PID, held.process->pid);
  switch (record.kind) {
    case ResourceKind::kCq:
      attributes.U32(RDMA_NLDEV_ATTR_RES_CQE, static_cast<uint32_t>(record.size))
          .U8(RDMA_NLDEV_ATTR_DEV_DIM, 0);
      [[fallthrough]];
    case ResourceKind::kPd:
      attributes.U64(RDMA_NLDEV_ATTR_RES_USECNT, record.users);
      held.AddParent(attributes, RDMA_NLDEV_ATTR_RES_CTXN);
      break;
    case ResourceKind::kMr:
      attributes.U32(RDMA_NLDEV_ATTR_RES_RKEY, record.rkey)
          .U32(RDMA_NLDEV_ATTR_RES_LKEY, record.number)
          .U64(RDMA_NLDEV_ATTR_RES_MRLEN, record.size);
      held.AddParent(attributes, RDMA_NLDEV_ATTR_RES_PDN);
      break;
    case ResourceKind::kSrq:
      attributes.U8(RDMA_NLDEV_ATTR_RES_TYPE, record.is_xrc != 0 ? IBV_SRQT_XRC : IBV_SRQT_BASIC);
      held.AddParent(attributes, RDMA_NLDEV_ATTR_RES_PDN);
      break;
    default:
      break;
  }
  return resource;
}

uint8_t VerbsTypeOf(roce::QpType type) {
  constexpr uint8_t kTypes[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND,
                                IBV_QPT_XRC_RECV};
  return kTypes[static_cast<size_t>(type) % std::size(kTypes)];
}

AttributeList RangesOf(const std::set<uint32_t>& qps) {
  AttributeList table;
  auto next = qps.begin();
  for (size_t ranges = 0; next != qps.end() && ranges < kMaxRangesOfQps; ++ranges) {
    const uint32_t first = *next;
    uint32_t last = first;
    while (++next != qps.end() && *next == last + 1) ++last;
    AttributeList range;
    first == last
        ? range.U32(RDMA_NLDEV_ATTR_RES_LQPN, first)
        : range.U32(RDMA_NLDEV_ATTR_MIN_RANGE, first).U32(RDMA_NLDEV_ATTR_MAX_RANGE, last);
    table.Nest(RDMA_NLDEV_ATTR_RES_QP_ENTRY, range);
  }
  return table;
}

// As the kernel's enum rdma_cm_state.
uint8_t KernelStateOf(cm::Id::State state) {
  using enum cm::Id::State;
  constexpr std::pair<cm::Id::State, uint8_t> kStates[] = {
      {kResolvingAddress, 1}, {kAddressResolved, 2}, {kRouteResolved, 4}, {kConnecting, 5},
      {kDisconnected, 6},     {kBound, 7},           {kListening, 8}};
  for (const auto& [own, kernels] : kStates) {
    if (own == state) return kernels;
  }
  return 0;
}

void AddAddress(AttributeList& attributes, uint16_t type, const cm::SocketAddress& address) {
  if (!address.IsIp()) return;
  std::string storage(RawBytes(address.ToRaw()));
  storage.resize(sizeof(sockaddr_storage));
  attributes.Add(type, storage);
}

}  // namespace

uint32_t NicInventory::Capabilities() const { return DeviceCapabilities(nic_.profile()); }

uint64_t NicInventory::CountOf(uint32_t device, ResourceKind kind) const {
  if (kind == ResourceKind::kQp) return StatsOf(device).qps;
  if (kind == ResourceKind::kCmId) return ListCmIds(device).size();
  uint64_t count = 0;
  for (const auto& [id, process] : nic_.processes().all()) {
    const ResourceTable* table = process.resource_table();
    if (table != nullptr && process.host == host_) count += table->CountOf(device, kind);
  }
  return count;
}

std::vector<Resource> NicInventory::List(uint32_t device, ResourceKind kind) const {
  if (kind == ResourceKind::kQp) return ListQps(device);
  if (kind == ResourceKind::kCmId) return ListCmIds(device);
  if (kind == ResourceKind::kSrq) return ListSrqs(device);
  std::vector<Resource> resources;
  for (const Held& held : HeldOn(nic_.processes(), host_, device, kind)) {
    resources.push_back(Describe(held));
  }
  return resources;
}

std::vector<Resource> NicInventory::ListQps(uint32_t device) const {
  std::map<uint32_t, Held> by_number;
  for (const Held& held : HeldOn(nic_.processes(), host_, device, ResourceKind::kQp)) {
    by_number.emplace(held.record.number, held);
  }
  const QpLedger& ledger = nic_.processes().ledger();
  std::vector<roce::QpRecord> records(ledger.open_qps());
  ledger.CopyOpenRecords(records.data());

  std::vector<Resource> resources;
  for (const roce::QpRecord& qp : records) {
    if (qp.device != ledger.LabelOf(host_ * ledger.devices_per_host() + device)) continue;
    const auto found = by_number.find(qp.number);
    const Held held = found != by_number.end() ? found->second : Held{};
    resources.push_back({.number = qp.number, .has_port = qp.state != roce::QpState::kReset});
    AttributeList& attributes = resources.back().attributes;
    attributes.U32(RDMA_NLDEV_ATTR_RES_PID, qp.pid)
        .U8(RDMA_NLDEV_ATTR_RES_TYPE, VerbsTypeOf(qp.type))
        .U8(RDMA_NLDEV_ATTR_RES_STATE, static_cast<uint8_t>(qp.state))
        .U32(RDMA_NLDEV_ATTR_RES_SQ_PSN, held.record.send_psn);
    held.AddParent(attributes, RDMA_NLDEV_ATTR_RES_PDN);
    if (qp.type == roce::QpType::kRc || qp.type == roce::QpType::kUc) {
      attributes.U32(RDMA_NLDEV_ATTR_RES_RQPN, qp.peer_qp)
          .U32(RDMA_NLDEV_ATTR_RES_RQ_PSN, held.record.receive_psn);
    }
    if (qp.type != roce::QpType::kUd) {
      attributes.U8(RDMA_NLDEV_ATTR_RES_PATH_MIG_STATE, IBV_MIG_MIGRATED);
    }
  }
  std::ranges::sort(resources, {}, &Resource::number);
  return resources;
}

std::vector<Resource> NicInventory::ListSrqs(uint32_t device) const {
  std::map<uint32_t, std::set<uint32_t>> qps;  // By SRQ.
  for (const Held& qp : HeldOn(nic_.processes(), host_, device, ResourceKind::kQp)) {
    if (qp.record.srq != 0) qps[qp.NumberAt(qp.record.srq)].insert(qp.record.number);
  }
  std::vector<Resource> resources;
  for (const Held& held : HeldOn(nic_.processes(), host_, device, ResourceKind::kSrq)) {
    Resource& srq = resources.emplace_back(Describe(held));
    srq.attributes.Nest(RDMA_NLDEV_ATTR_RES_QP, RangesOf(qps[srq.number]));
  }
  return resources;
}

// As in Linux, an id shows once it has a device, and one that listens everywhere shows on each.
std::vector<Resource> NicInventory::ListCmIds(uint32_t device) const {
  std::vector<Resource> resources;
  for (const auto& [id, qp] : nic_.cm().Ids(host_)) {
    if (id->device ? *id->device != device : id->state != cm::Id::State::kListening) continue;
    resources.push_back({.number = id->number, .has_port = id->device.has_value()});
    AttributeList& attributes = resources.back().attributes;
    attributes.U32(RDMA_NLDEV_ATTR_RES_PID, id->file->user())
        .U32(RDMA_NLDEV_ATTR_RES_PS, id->port_space)
        .U8(RDMA_NLDEV_ATTR_RES_STATE, KernelStateOf(id->state));
    if (qp != 0) {
      attributes.U32(RDMA_NLDEV_ATTR_RES_LQPN, qp).U8(RDMA_NLDEV_ATTR_RES_TYPE, id->qp_type);
    }
    AddAddress(attributes, RDMA_NLDEV_ATTR_RES_SRC_ADDR, id->local);
    AddAddress(attributes, RDMA_NLDEV_ATTR_RES_DST_ADDR, id->remote);
  }
  return resources;
}

}  // namespace uroce::pmd::nldev

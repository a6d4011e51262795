// What the device says about itself.

#include <endian.h>

#include <algorithm>
#include <cstring>

#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/settings/capabilities.h"
#include "verbs_provider/calls/journal.h"
#include "verbs_provider/verbs/context.h"
#include "verbs_provider/verbs/operations.h"

namespace uroce::verbs_provider {
namespace {

// A locally administered OUI, so that no vendor's code takes the device for its own.
constexpr uint32_t kVendorId = 0x027572;
constexpr uint32_t kPartId = 1;
constexpr uint64_t kClockKilohertz = 1'000'000;  // Timestamps count nanoseconds.
// 4.096 us * 2^15 is 134 ms: a process may not get to run at once.
constexpr uint8_t kAckDelayExponent = 15;

ibv_device_attr BasicAttributes(const pmd::DeviceState& state, const pmd::Profile& profile) {
  const auto limit = [](uint32_t value) { return static_cast<int>(value); };
  ibv_device_attr attributes{};
  std::strncpy(attributes.fw_ver, UROCE_VERSION, sizeof attributes.fw_ver - 1);
  attributes.node_guid = attributes.sys_image_guid = htobe64(state.guid());
  attributes.max_mr_size = profile.max_mr_size;
  attributes.page_size_cap = ~uint64_t{0xFFF};
  attributes.vendor_id = kVendorId;
  attributes.vendor_part_id = kPartId;
  attributes.device_cap_flags = pmd::DeviceCapabilities(profile);
  attributes.max_qp = limit(profile.max_qp);
  attributes.max_qp_wr = limit(profile.max_qp_wr);
  attributes.max_sge = limit(profile.max_sge);
  attributes.max_sge_rd = limit(std::min(profile.max_sge_rd, profile.max_sge));
  attributes.max_cq = limit(profile.max_cq);
  attributes.max_cqe = limit(profile.max_cqe);
  attributes.max_mr = limit(profile.max_mr);
  attributes.max_pd = limit(profile.max_pd);
  attributes.max_mw = limit(profile.max_mw);
  attributes.max_ah = limit(profile.max_ah);
  if (profile.max_srq != 0) {
    attributes.max_srq = limit(profile.max_srq);
    attributes.max_srq_wr = limit(profile.max_srq_wr);
    attributes.max_srq_sge = limit(profile.max_srq_sge);
  }
  attributes.max_qp_rd_atom = limit(profile.max_qp_rd_atom);
  attributes.max_qp_init_rd_atom = limit(profile.max_qp_init_rd_atom);
  attributes.max_res_rd_atom = limit(profile.max_qp_rd_atom * profile.max_qp);
  // They are in fact atomic against the CPU too, but UCX uses atomics only with this value.
  attributes.atomic_cap = profile.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  attributes.max_mcast_grp = limit(profile.max_mcast_grp);
  attributes.max_mcast_qp_attach = limit(profile.max_mcast_qp_attach);
  attributes.max_total_mcast_qp_attach = limit(profile.max_mcast_grp * profile.max_mcast_qp_attach);
  attributes.max_pkeys = 1;
  attributes.local_ca_ack_delay = kAckDelayExponent;
  attributes.phys_port_cnt = 1;
  return attributes;
}

void AddOnDemandPaging(ibv_device_attr_ex& attributes, const pmd::Profile& profile) {
  const uint32_t messages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
                            (profile.max_srq != 0 ? IBV_ODP_SUPPORT_SRQ_RECV : 0);
  const uint32_t reliable = messages | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
                            (profile.atomics ? IBV_ODP_SUPPORT_ATOMIC : 0);
  attributes.odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                         {reliable, profile.uc ? messages | IBV_ODP_SUPPORT_WRITE : 0, messages}};
  attributes.xrc_odp_caps = profile.xrc ? reliable : 0;
}

ibv_device_attr_ex ExtendedAttributes(const Context& context) {
  const pmd::Profile& profile = context.profile();
  ibv_device_attr_ex attributes{.orig_attr = BasicAttributes(context.device_state(), profile)};
  if (profile.on_demand_paging) AddOnDemandPaging(attributes, profile);
  if (profile.completion_timestamps) {
    attributes.completion_timestamp_mask = INT64_MAX;
    attributes.hca_core_clock = kClockKilohertz;
  }
  const auto can_post = [&](size_t offset) {
    return profile.extended_qp && context.library().HasQpOperation(offset);
  };
  attributes.device_cap_flags_ex =
      attributes.orig_attr.device_cap_flags |
      (profile.atomic_write && can_post(Library::kAtomicWriteOffset) ? kDeviceAtomicWrite : 0) |
      (profile.flush && can_post(Library::kFlushOffset) ? kDeviceFlushGlobal : 0);
  attributes.max_dm_size = profile.max_dm_size;
  attributes.phys_port_cnt_ex = 1;
  return attributes;
}

int QueryDeviceEx(ibv_context* verbs, const ibv_query_device_ex_input* input, void* out,
                  size_t size) {
  if (input != nullptr && CheckFlags(EINVAL, "comp_mask", input->comp_mask, 0) != 0) return EINVAL;
  if (size < sizeof(ibv_device_attr)) return Refuse(EINVAL, "the struct has only ", size, " B");
  const Context& context = Context::Of(verbs);
  const auto lock = context.Lock();
  const ibv_device_attr_ex attributes = ExtendedAttributes(context);
  std::memset(out, 0, size);
  std::memcpy(out, &attributes, std::min(size, sizeof attributes));
  return 0;
}

int QueryDevice(ibv_context* verbs, ibv_device_attr* out) {
  return QueryDeviceEx(verbs, nullptr, out, sizeof *out);
}

int QueryPort(ibv_context* verbs, uint8_t number, ibv_port_attr* port) {
  if (number != kPortNumber) return Refuse(EINVAL, "there is no port ", number, ", only port 1");
  const Context& context = Context::Of(verbs);
  const auto answer = context.engine().Call(pmd::QueryDevice{context.device()});
  if (answer.error != 0) return Refuse(answer.error);
  const pmd::DeviceState& state = answer.reply;

  // Field by field: the caller's struct is zeroed, and may be shorter than this build's.
  port->state = state.link_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port->phys_state = pmd::PhysicalStateOf(state.link_up);
  port->max_mtu = static_cast<ibv_mtu>(roce::CodeOfPathMtu(state.max_mtu));
  port->active_mtu =
      static_cast<ibv_mtu>(roce::CodeOfPathMtu(std::max(state.active_mtu(), roce::kMinPathMtu)));
  port->gid_tbl_len = static_cast<int>(state.gid_table_length());
  port->port_cap_flags = pmd::kPortCapabilities;
  port->max_msg_sz = context.profile().max_msg_sz;
  port->pkey_tbl_len = 1;
  port->max_vl_num = 1;
  port->active_width = state.speed().width;
  port->active_speed = state.speed().lane_speed;
  port->link_layer = IBV_LINK_LAYER_ETHERNET;
  port->flags = IBV_QPF_GRH_REQUIRED;

  roce::Counters counters;
  for (const auto& lane : context.lanes().all()) {
    const std::lock_guard lock(*lane);
    counters += lane->datapath().counters();
  }
  port->bad_pkey_cntr = static_cast<uint32_t>(counters[roce::Counter::kDropPartitionKey]);
  port->qkey_viol_cntr = static_cast<uint32_t>(counters[roce::Counter::kDropQueueKey]);
  return 0;
}

int QueryRealTimeValues(ibv_context* verbs, ibv_values_ex* values) {
  if (!Context::Of(verbs).profile().completion_timestamps) return RefuseForProfile("a clock");
  if (CheckFlags(EINVAL, "comp_mask", values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK) != 0) {
    return EINVAL;
  }
  // As on hardware, the raw clock is a count of ticks in the nanoseconds field.
  const roce::Time now = Context::Of(verbs).attachment().board->clock.Now();
  if (values->comp_mask != 0) values->raw_clock = {0, now.time_since_epoch().count()};
  return 0;
}

void OnAsyncEventRead(ibv_context* verbs, ibv_async_event* event) {
  const KeptErrno kept;
  constexpr ibv_event_type kErrors[] = {IBV_EVENT_CQ_ERR,     IBV_EVENT_QP_FATAL,
                                        IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
                                        IBV_EVENT_SRQ_ERR,    IBV_EVENT_DEVICE_FATAL};
  if (std::ranges::count(kErrors, event->event_type) > 0) NoteBadNews("event");
  if (event->event_type == IBV_EVENT_PORT_ERR) NoteBadNews("PORT_ERR");
  Context& context = Context::Of(verbs);
  const auto lock = context.Lock();
  context.async_events().OnRead();
}

}  // namespace

void ProvideDeviceVerbs(Library& library) {
  library.Provide<"query_device", QueryDevice>();
  library.Provide<"query_device_ex", QueryDeviceEx>();
  library.Provide<"query_port", QueryPort>();
  library.Provide<"query_rt_values", QueryRealTimeValues>();
  library.Provide("async_event", OnAsyncEventRead);
  ProvideLackingVerbs(library);
}

}  // namespace uroce::verbs_provider

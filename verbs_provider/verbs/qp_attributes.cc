// ibv_modify_qp and ibv_query_qp.

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cstring>

#include "verbs_provider/calls/journal.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/verbs/address.h"
#include "verbs_provider/verbs/operations.h"
#include "verbs_provider/verbs/resources.h"

namespace uroce::verbs_provider {
namespace {

static_assert(+roce::kAttrDestinationQp == IBV_QP_DEST_QPN && +roce::kAttrPath == IBV_QP_AV);
static_assert(static_cast<int>(roce::QpState::kError) == IBV_QPS_ERR);

// Programs leave the fields outside the mask uninitialised, enums included.
template <typename Enum>
uint32_t ValueOf(const Enum& field) {
  return roce::LoadRaw<uint32_t>(reinterpret_cast<const uint8_t*>(&field));
}

roce::QpAttributes FromVerbs(const ibv_qp_attr& given, uint32_t mask) {
  roce::QpAttributes all{.notify_drained = given.en_sqd_async_notify != 0,
                         .timeout = given.timeout,
                         .retry_count = given.retry_cnt,
                         .rnr_retry = given.rnr_retry,
                         .min_rnr_timer = given.min_rnr_timer,
                         .read_depth = given.max_rd_atomic,
                         .responder_depth = given.max_dest_rd_atomic,
                         .access = given.qp_access_flags,
                         .queue_key = given.qkey,
                         .destination_qp = given.dest_qp_num,
                         .receive_psn = roce::Psn(given.rq_psn),
                         .send_psn = roce::Psn(given.sq_psn)};
  if ((mask & IBV_QP_PATH_MTU) != 0) all.path_mtu = roce::PathMtuFromCode(ValueOf(given.path_mtu));
  roce::QpAttributes attributes;
  roce::CopyAttributes(all, mask, attributes);
  if ((mask & IBV_QP_STATE) != 0) {
    attributes.state = static_cast<roce::QpState>(std::min(ValueOf(given.qp_state), 0xFFU));
  }
  return attributes;
}

// What the transport has no notion of. Returns 0 or an errno.
int CheckPortAttributes(const ibv_qp_attr& given, uint32_t mask) {
  if ((mask & IBV_QP_PORT) != 0 && given.port_num != kPortNumber) {
    return Refuse(EINVAL, "port_num is ", given.port_num, ", and the only port is 1");
  }
  if ((mask & IBV_QP_PKEY_INDEX) != 0 && given.pkey_index != 0) {
    return Refuse(EINVAL, "pkey_index is ", given.pkey_index, ", and the only pkey_index is 0");
  }
  if ((mask & IBV_QP_PATH_MIG_STATE) != 0 && ValueOf(given.path_mig_state) != IBV_MIG_MIGRATED) {
    return Refuse(EINVAL, "alternate paths are not supported");
  }
  return 0;
}

// A controlled Q_Key has its top bit set. Returns 0 or an errno.
int CheckQueueKey(uint32_t key) {
  if (key >> 31 == 0) return 0;
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3]{};
  syscall(SYS_capget, &header, sets);
  if ((sets[0].effective & CAP_TO_MASK(CAP_NET_RAW)) != 0) return 0;
  return Refuse(EPERM, "qkey 0x", text::Hex(key), " has its top bit set, which needs CAP_NET_RAW");
}

// Linux believes cur_qp_state, and the NIC then refuses the step.
roce::Reason CheckCurrentState(const ibv_qp_attr& given, uint32_t mask, roce::QpState state) {
  if ((mask & IBV_QP_CUR_STATE) == 0) return {};
  const auto claimed = static_cast<roce::QpState>(std::min(ValueOf(given.cur_qp_state), 0xFFU));
  return claimed == state ? roce::Reason() : roce::Reason("wrong-current-state", claimed, state);
}

// Attributes outside the mask are 0.
bool FitsProfile(const roce::QpAttributes& attributes, const pmd::Profile& profile) {
  return CheckLimit("path_mtu", attributes.path_mtu, "max_mtu", profile.max_mtu) == 0 &&
         CheckLimit("max_rd_atomic", attributes.read_depth, "max_qp_init_rd_atom",
                    profile.max_qp_init_rd_atom) == 0 &&
         CheckLimit("max_dest_rd_atomic", attributes.responder_depth, "max_qp_rd_atom",
                    profile.max_qp_rd_atom) == 0;
}

void ApplyTimeoutFloor(const Qp& qp, roce::QpAttributes& attributes) {
  const auto floor = static_cast<uint8_t>(qp.owner().profile().min_ack_timeout);
  if (attributes.timeout == 0 || attributes.timeout >= floor) return;
  SayIfVerbose({"timeout-raised",
                text::StrCat(qp.Name(), ": the device's profile raises timeout ",
                             attributes.timeout, " to ", floor),
                {{"qp", qp.number()}, {"from", attributes.timeout}, {"to", floor}}});
  attributes.timeout = floor;
}

// Such a NIC keeps their logarithms.
void RoundReadDepths(roce::QpAttributes& attributes) {
  for (uint8_t* depth : {&attributes.read_depth, &attributes.responder_depth}) {
    if (*depth != 0) *depth = std::bit_ceil(*depth);
  }
}

int ModifyQp(ibv_qp* verbs, ibv_qp_attr* given, uint32_t mask) {
  Context& context = Context::Of(verbs->context);
  auto lock = context.Lock();
  Qp* qp = context.Find<Qp>(verbs);
  if (qp == nullptr) return RefuseUnknown("QP", EINVAL);
  if (CheckFlags(EOPNOTSUPP, "the mask", mask, IBV_QP_DEST_QPN * 2 - 1) != 0) return EOPNOTSUPP;
  roce::QpAttributes attributes = FromVerbs(*given, mask);
  if (CheckPortAttributes(*given, mask) != 0 || !FitsProfile(attributes, context.profile())) {
    return EINVAL;
  }
  if (const int error = CheckQueueKey(attributes.queue_key); error != 0) return error;
  ApplyTimeoutFloor(*qp, attributes);
  if (context.profile().rounds_read_depths) RoundReadDepths(attributes);
  if ((mask & IBV_QP_AV) != 0) {
    const Use kept(qp);
    const std::string name = qp->Name();
    lock.unlock();
    const int error = ResolvePath(context, given->ah_attr, name, attributes.path);
    lock.lock();
    if (error != 0) return error;
  }

  roce::Reason refusal;
  if (context.attachment().dead()) return Refuse(EIO);
  if (qp->transport() != nullptr) {
    context.Update(qp->lane(), [&](Datapath&) {
      refusal = CheckCurrentState(*given, mask, qp->transport()->state());
      if (refusal.empty()) refusal = qp->transport()->Modify(attributes, mask);
    });
  } else if (refusal = CheckCurrentState(*given, mask, static_cast<roce::QpState>(verbs->state));
             refusal.empty()) {
    const auto answer = context.engine().Call(pmd::ModifyXrcTarget{qp->number(), mask, attributes});
    if (answer.error != 0) return Refuse(answer.error);
    refusal = answer.reply;
  }
  if (!refusal.empty()) return Refuse(EINVAL, refusal);

  ShowModified(*qp, *given, mask);
  if (attributes.state == roce::QpState::kRtr) Journal("engaged", NameOf(Kind::kQp), qp->id());
  if ((mask & IBV_QP_AV) != 0) qp->address = given->ah_attr;
  if ((mask & IBV_QP_TIMEOUT) != 0) qp->timeout = given->timeout;
  if ((mask & IBV_QP_STATE) != 0 && attributes.state == roce::QpState::kReset) qp->address = {};
  // The peer's timeout is unknown, but both ends nearly always use the same.
  if ((mask & IBV_QP_RETRY_CNT) != 0 && context.attachment().may_lose_frames) {
    context.engine().Call(pmd::SetRetryPeriod{
        qp->number(),
        roce::TimeoutFromExponent(attributes.timeout) * (attributes.retry_count + 1)});
  }
  return 0;
}

void ToVerbs(const roce::QpAttributes& attributes, ibv_qp_attr& out) {
  out.qp_state = out.cur_qp_state = static_cast<ibv_qp_state>(attributes.state);
  out.path_mtu = static_cast<ibv_mtu>(roce::CodeOfPathMtu(attributes.path_mtu));
  out.path_mig_state = IBV_MIG_MIGRATED;
  out.qkey = attributes.queue_key;
  out.rq_psn = attributes.receive_psn.value();
  out.sq_psn = attributes.send_psn.value();
  out.dest_qp_num = attributes.destination_qp;
  out.qp_access_flags = attributes.access;
  out.en_sqd_async_notify = attributes.notify_drained ? 1 : 0;
  out.max_rd_atomic = attributes.read_depth;
  out.max_dest_rd_atomic = attributes.responder_depth;
  out.min_rnr_timer = attributes.min_rnr_timer;
  out.port_num = kPortNumber;
  out.timeout = attributes.timeout;
  out.retry_cnt = attributes.retry_count;
  out.rnr_retry = attributes.rnr_retry;
  roce::StoreRaw(out.ah_attr.grh.dgid.raw, attributes.path.envelope.destination);
}

int QueryQp(ibv_qp* verbs, ibv_qp_attr* out, int /*mask*/, ibv_qp_init_attr* creation) {
  const Context& context = Context::Of(verbs->context);
  const auto lock = context.Lock();
  const Qp* qp = context.Find<Qp>(verbs);
  if (qp == nullptr) return RefuseUnknown("QP", EINVAL);
  pmd::Answer<roce::QpAttributes> answer;
  bool draining = false;
  if (qp->transport() == nullptr) {
    answer = context.engine().Call(pmd::QueryXrcTarget{qp->number()});
  } else {
    context.Update(qp->lane(), [&](Datapath&) {
      answer.reply = qp->transport()->Query();
      draining = qp->transport()->Draining();
    });
  }
  if (answer.error != 0) return Refuse(answer.error);

  // The struct of an older program ends before the rate limit.
  std::memset(out, 0, offsetof(ibv_qp_attr, rate_limit));
  out->cap = qp->creation().cap;
  out->ah_attr = qp->address;
  out->sq_draining = draining ? 1 : 0;
  ToVerbs(answer.reply, *out);
  const pmd::Profile& profile = context.profile();
  if (verbs->qp_type == IBV_QPT_UD) {
    out->path_mtu = static_cast<ibv_mtu>(roce::CodeOfPathMtu(profile.max_mtu));
  }
  // The floor under the timeout does not show.
  if (out->timeout != 0 && out->timeout == profile.min_ack_timeout && qp->timeout != 0) {
    out->timeout = qp->timeout;
  }
  *creation = qp->creation();
  creation->qp_context = verbs->qp_context;
  return 0;
}

}  // namespace

void ProvideQpAttributeVerbs(Library& library) {
  library.Provide<"modify_qp", ModifyQp>();
  library.Provide<"query_qp", QueryQp>();
}

}  // namespace uroce::verbs_provider

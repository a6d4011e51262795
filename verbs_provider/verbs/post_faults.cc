// The fault `status`. A doomed request really fails in the transport, so that all else follows as
// it does on a NIC: the QP's error state, and the flush of later requests.

#include "verbs_provider/verbs/post.h"
#include "verbs_provider/verbs/qp.h"

namespace uroce::verbs_provider {
namespace {

bool IsReliable(const Qp& qp) {
  return qp.creation().qp_type == IBV_QPT_RC || qp.creation().qp_type == IBV_QPT_XRC_SEND;
}

const char* StatusesOfSend(const Qp& qp, roce::SendOpcode opcode) {
  constexpr uint8_t kRetriesForever = 7;
  const std::lock_guard lock(qp.lane());
  if (!qp.TakesPosts() || opcode >= roce::SendOpcode::kInvalid || roce::InfoOf(opcode).local) {
    return "";
  }
  if (!IsReliable(qp)) return "LOC_PROT_ERR";
  if (roce::InfoOf(opcode).completion != roce::CompletionKind::kSend) {
    return "RETRY_EXC_ERR REM_ACCESS_ERR LOC_PROT_ERR REM_INV_REQ_ERR REM_OP_ERR";
  }
  return qp.transport()->Query().rnr_retry == kRetriesForever
             ? "RETRY_EXC_ERR LOC_PROT_ERR REM_INV_REQ_ERR REM_OP_ERR"
             : "RETRY_EXC_ERR RNR_RETRY_EXC_ERR LOC_PROT_ERR REM_INV_REQ_ERR REM_OP_ERR";
}

}  // namespace

const char* StatusesOf(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** /*bad*/) {
  if (first == nullptr) return "";
  return StatusesOfSend(Unwrap<Qp>(qp), static_cast<roce::SendOpcode>(first->opcode));
}

const char* StatusesOf(ibv_qp* qp, ibv_recv_wr* /*first*/, ibv_recv_wr** /*bad*/) {
  return qp->qp_type == IBV_QPT_UD ? "LOC_PROT_ERR" : "LOC_LEN_ERR LOC_PROT_ERR";
}

const char* StatusesOf(ibv_qp_ex* qp) {
  return StatusesOfSend(Unwrap<Qp>(qp), Unwrap<Qp>(qp).batch->FirstOpcode());
}

void Doom(void* qp, bool receive, int status) {
  Qp& doomed = Unwrap<Qp>(qp);
  const std::lock_guard lock(doomed.lane());
  (receive ? doomed.doomed_receive : doomed.doomed_send) = static_cast<roce::WorkStatus>(status);
}

roce::SendRequest FailingRequest(const Qp& qp, const roce::SendRequest& request,
                                 roce::WorkStatus status) {
  // A datagram needs a path to get its turn.
  const auto nowhere = std::make_shared<roce::Path>(roce::Path{.device = pmd::kNoDevice});
  return {.id = request.id,
          .opcode = roce::SendOpcode::kInvalid,
          .immediate_or_key = static_cast<uint32_t>(request.opcode),
          .rkey = static_cast<uint32_t>(status),
          .path = qp.creation().qp_type == IBV_QPT_UD ? nowhere : nullptr};
}

int PostDoomedSend(Qp& qp, const roce::SendRequest& request) {
  return qp.transport()->PostSend(FailingRequest(qp, request, std::exchange(qp.doomed_send, {})),
                                  {});
}

// It has no room for its message, or no valid key.
int PostDoomedReceive(Qp& qp, const ibv_recv_wr& wr) {
  const bool too_short = std::exchange(qp.doomed_receive, {}) == roce::WorkStatus::kLocalLength;
  const roce::Sge keyless{.address = 1, .length = roce::kMaxMessageBytes};
  return qp.transport()->PostReceive(wr.wr_id, {&keyless, too_short ? 0U : 1U});
}

}  // namespace uroce::verbs_provider

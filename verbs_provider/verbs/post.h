#pragma once

#include <span>

#include "verbs_provider/verbs/context.h"

namespace uroce::verbs_provider {

class Qp;

inline std::span<const roce::Sge> ListOf(const ibv_sge* list, size_t count) {
  static_assert(sizeof(ibv_sge) == sizeof(roce::Sge) &&
                offsetof(ibv_sge, lkey) == offsetof(roce::Sge, key));
  return {reinterpret_cast<const roce::Sge*>(list), count};
}

uint8_t SendFlagsOf(unsigned flags);
roce::WindowBinding BindingOf(roce::KeyKind kind, const ibv_mw& window, uint32_t new_key,
                              const ibv_mw_bind_info& info);

// Whether the window and the MR of a bind are of the QP's context.
bool IsOfContext(const Qp& qp, const ibv_mw& window, const ibv_mw_bind_info& info);

// This ends a post that the transport has refused and explained. It needs the lane's lock, and
// returns the errno that the device's profile has for the cause.
int RefuseSend(Qp& qp, const roce::SendRequest& request, std::span<const roce::Sge> list,
               int error);

// A request that stands for `request`, and fails in its turn: with `status`, or by default with
// LOC_QP_OP_ERR.
roce::SendRequest FailingRequest(const Qp& qp, const roce::SendRequest& request,
                                 roce::WorkStatus status = {});
// These post the request that a fault has doomed. They need the lane's lock, and return an errno.
[[gnu::cold, gnu::noinline]] int PostDoomedSend(Qp& qp, const roce::SendRequest& request);
[[gnu::cold, gnu::noinline]] int PostDoomedReceive(Qp& qp, const ibv_recv_wr& wr);

// Sends what was just posted. It needs the lane's lock.
void RingSendDoorbell(const Qp& qp);

// For a QP that takes none.
int RefusePosts(const Qp& qp);

}  // namespace uroce::verbs_provider

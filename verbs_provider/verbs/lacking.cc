// The verbs that the device lacks. libibverbs would refuse them by itself, but not say why.

#include "verbs_provider/verbs/operations.h"

namespace uroce::verbs_provider {
namespace {

template <typename Object>
void* LackRawPackets(Object* /*object*/) {
  return Fail(EOPNOTSUPP, "it serves raw packet QPs, which the device lacks");
}

template <typename Object>
void* LackImport(Object* /*object*/) {
  return Fail(EOPNOTSUPP, "objects live in the process that made them, and cannot be shared");
}

// Libraries ask for these on every connection, and do without.
int LackEce(ibv_qp* /*qp*/) { return Probe(EOPNOTSUPP, "the device has no vendor options"); }

int LackModeration(ibv_cq* /*cq*/) { return Refuse(EOPNOTSUPP, "the device moderates no events"); }

int LackRateLimit(ibv_qp* /*qp*/) {
  return Refuse(EOPNOTSUPP, "a QP has no rate limit of its own");
}

int LackTagMatching(ibv_srq* /*srq*/, ibv_ops_wr* first, ibv_ops_wr** bad) {
  if (bad != nullptr) *bad = first;
  return Refuse(EOPNOTSUPP, "the device has no tag matching");
}

}  // namespace

void ProvideLackingVerbs(Library& library) {
  library.Provide("ibv_create_flow", kVerb<"create_flow", LackRawPackets<ibv_qp>>);
  library.Provide<"create_flow_action_esp", LackRawPackets<ibv_context>>();
  library.Provide<"create_counters", LackRawPackets<ibv_context>>();
  library.Provide<"create_wq", LackRawPackets<ibv_context>>();
  library.Provide<"create_rwq_ind_table", LackRawPackets<ibv_context>>();
  library.Provide<"import_pd", LackImport<ibv_context>>();
  library.Provide<"import_dm", LackImport<ibv_context>>();
  library.Provide<"import_mr", LackImport<ibv_pd>>();
  library.Provide<"query_ece", LackEce>();
  library.Provide<"set_ece", LackEce>();
  library.Provide<"modify_cq", LackModeration>();
  library.Provide<"modify_qp_rate_limit", LackRateLimit>();
  library.Provide<"post_srq_ops", LackTagMatching>();
}

}  // namespace uroce::verbs_provider

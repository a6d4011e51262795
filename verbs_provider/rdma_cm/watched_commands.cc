#include "verbs_provider/rdma_cm/watched_commands.h"

#include "roce/explain/describe.h"
#include "verbs_provider/calls/journal.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

constexpr char kIdKind[] = "rdma_cm id";

void JournalEvent(const rdma_ucm_event_resp& event) {
  // Of librdmacm's rdma_cm_event_type, whose header cannot be included beside the kernel's.
  constexpr uint32_t kConnectRequest = 4;
  constexpr std::pair<uint32_t, const char*> kBadNews[] = {
      {1, "ADDR_ERROR"}, {3, "ROUTE_ERROR"},   {6, "CONNECT_ERROR"},   {7, "UNREACHABLE"},
      {8, "REJECTED"},   {10, "DISCONNECTED"}, {11, "DEVICE_REMOVAL"}, {13, "MULTICAST_ERROR"}};
  if (event.event == kConnectRequest) NoteMade(kIdKind, event.id);
  for (const auto& [number, name] : kBadNews) {
    if (event.event == number) NoteBadNews(name);
  }
}

}  // namespace

const char* FunctionOf(uint32_t command) {
  constexpr std::pair<uint32_t, const char*> kFunctions[] = {
      {RDMA_USER_CM_CMD_CREATE_ID, "rdma_create_id"},
      {RDMA_USER_CM_CMD_DESTROY_ID, "rdma_destroy_id"},
      {RDMA_USER_CM_CMD_BIND_IP, "rdma_bind_addr"},
      {RDMA_USER_CM_CMD_RESOLVE_IP, "rdma_resolve_addr"},
      {RDMA_USER_CM_CMD_RESOLVE_ROUTE, "rdma_resolve_route"},
      {RDMA_USER_CM_CMD_CONNECT, "rdma_connect"},
      {RDMA_USER_CM_CMD_LISTEN, "rdma_listen"},
      {RDMA_USER_CM_CMD_ACCEPT, "rdma_accept"},
      {RDMA_USER_CM_CMD_REJECT, "rdma_reject"},
      {RDMA_USER_CM_CMD_DISCONNECT, "rdma_disconnect"},
      {RDMA_USER_CM_CMD_INIT_QP_ATTR, "rdma_init_qp_attr"},
      {RDMA_USER_CM_CMD_GET_EVENT, "rdma_get_cm_event"},
      {RDMA_USER_CM_CMD_SET_OPTION, "rdma_set_option"},
      {RDMA_USER_CM_CMD_NOTIFY, "rdma_notify"},
      {RDMA_USER_CM_CMD_JOIN_IP_MCAST, "rdma_join_multicast"},
      {RDMA_USER_CM_CMD_LEAVE_MCAST, "rdma_leave_multicast"},
      {RDMA_USER_CM_CMD_MIGRATE_ID, "rdma_migrate_id"}};
  for (const auto& [number, function] : kFunctions) {
    if (number == command) return function;
  }
  return nullptr;
}

int InjectedCmFailure(const WatchedCall& call, const char* function) {
  if (call.error() != 0) {
    Say(roce::ExplanationOfRefusal("", function, call.error(), "a fault was injected"));
  }
  return call.error();
}

void JournalCommand(uint32_t command, std::string_view input, std::string_view response) {
  using pmd::ParseCmCommand;
  switch (command) {
    case RDMA_USER_CM_CMD_CREATE_ID:
      return NoteMade(kIdKind, ParseCmCommand<rdma_ucm_create_id_resp>(response).id);
    case RDMA_USER_CM_CMD_DESTROY_ID:
      return NoteFreed(kIdKind, ParseCmCommand<rdma_ucm_destroy_id>(input).id);
    case RDMA_USER_CM_CMD_LISTEN:
      return Journal("engaged", kIdKind, ParseCmCommand<rdma_ucm_listen>(input).id);
    case RDMA_USER_CM_CMD_GET_EVENT:
      return JournalEvent(ParseCmCommand<rdma_ucm_event_resp>(response));
    default:
      return;
  }
}

}  // namespace uroce::verbs_provider

#include "verbs_provider/runtime/transport_host.h"

#include "roce/explain/describe.h"
#include "verbs_provider/runtime/event_source.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {

roce::Link& TransportHost::LinkTo(const roce::Path& path, uint32_t destination_qp) {
  if (!path.local && path.device == pmd::kNoDevice) return dead_end_;
  return outbound_.LinkTo(path, destination_qp);
}

void TransportHost::Raise(roce::AsyncEvent event, void* owner) {
  static_cast<EventSource*>(owner)->OnAsyncEvent(event);
}

void TransportHost::NotifyCompletion(void* cq_owner) {
  static_cast<EventSource*>(cq_owner)->OnCompletionEvent();
}

void TransportHost::Explain(uint32_t qp, const roce::Reason& reason) {
  roce::Explanation line = ExplanationOf(qp, reason);
  const std::string blame =
      IsAboutAStalledPeer(reason) ? port_.attachment.board->blames.Describe(qp) : "";
  if (!blame.empty()) {
    line.message += "; " + blame;
    line.details.push_back({"fault-blamed", {{"blame", blame}}});
  }
  Say(line);
}

void TransportHost::ExplainIfVerbose(uint32_t qp, const roce::Reason& reason) {
  SayIfVerbose(ExplanationOf(qp, reason));
}

roce::PausePeriod TransportHost::LastPause(uint8_t priority) {
  const auto& spell = port_.attachment.board->pauses.spells[priority];
  return {spell.since, spell.until};
}

}  // namespace uroce::verbs_provider

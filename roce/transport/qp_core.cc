#include "roce/transport/qp_core.h"

namespace uroce::roce {

Envelope QpCore::EnvelopeFor(const Path& path, uint32_t destination_qp) const {
  Envelope envelope = path.envelope;
  if (environment.congestion.ecn) {
    envelope.traffic_class = (envelope.traffic_class & ~kEcnMask) | kEcnCapable;
  }
  if (envelope.source_port == 0) {
    envelope.source_port =
        SourcePortFor(envelope.flow_label != 0 ? envelope.flow_label
                                               : FlowLabelFor(config.number, destination_qp));
  }
  return envelope;
}

void QpCore::Complete(CompletionQueue& cq, Completion completion, bool solicited) {
  completion.qp = config.number;
  completion.timestamp_ns = environment.now.time_since_epoch().count();
  if (completion.status != WorkStatus::kSuccess && completion.status != WorkStatus::kFlushed) {
    Count(Counter::kErrorCompletions);
  }
  switch (cq.Push(completion, solicited)) {
    case CompletionQueue::PushResult::kQueued:
      return;
    case CompletionQueue::PushResult::kQueuedAndNotify:
      return environment.host.NotifyCompletion(cq.owner());
    case CompletionQueue::PushResult::kOverrun:
      diagnostics.ExplainFailure(
          Reason("async-error", AsyncEvent::kCqError).Add("cq-full", cq.capacity()),
          Reason("lost-completion", completion.id));
      environment.host.Raise(AsyncEvent::kCqError, cq.owner());
      [[fallthrough]];
    case CompletionQueue::PushResult::kUnusable:
      completion.account->in_use -= completion.freed_slots;
      Fail(Failure::kCompletionQueue);
  }
}

}  // namespace uroce::roce

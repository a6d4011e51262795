#pragma once

#include "roce/transport/host.h"
#include "verbs_provider/runtime/outbound.h"

namespace uroce::verbs_provider {

// What a lane's transport asks of the process.
class TransportHost : public roce::Host {
 public:
  TransportHost(PortState& port, Outbound& outbound) : port_(port), outbound_(outbound) {}

  roce::Link& LinkTo(const roce::Path& path, uint32_t destination_qp) override;
  void Raise(roce::AsyncEvent event, void* owner) override;
  void NotifyCompletion(void* cq_owner) override;
  void Explain(uint32_t qp, const roce::Reason& reason) override;
  void ExplainIfVerbose(uint32_t qp, const roce::Reason& reason) override;
  bool SharesRecords() const override { return true; }
  roce::QpRecord* RecordOf(uint32_t qp) override { return port_.attachment.qp_records.Find(qp); }
  roce::PausePeriod LastPause(uint8_t priority) override;

 private:
  PortState& port_;
  Outbound& outbound_;
  DeadEnd dead_end_{port_};
};

}  // namespace uroce::verbs_provider

#include "roce/transport/diagnostics.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace uroce::roce {
namespace {

using enum QpState;

bool IsFailed(QpState state) { return state == kSqe || state == kError; }

std::string Plural(uint32_t count, const char* noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// Why a QP is not there for packets on this path. Empty if it is.
std::string DescribeAbsence(const QpRecord* peer, const Path& path) {
  if (peer == nullptr) return "does not exist";
  if (peer->fate == QpRecord::Fate::kOpen) {
    if (peer->device == path.device) return {};
    return absl::StrCat("is on uroce", peer->device, ", but ", path.envelope.destination.ToString(),
                        " is an address of uroce", path.device);
  }
  const std::string failure = peer->Failure();
  return absl::StrCat(peer->fate == QpRecord::Fate::kDestroyed
                          ? "was destroyed"
                          : absl::StrCat("is gone: its process has exited (pid ", peer->pid, ")"),
                      failure.empty() ? "" : " after ", failure);
}

// What in a peer's own settings keeps it from answering a QP with these attributes.
std::string DescribeMismatch(const QpRecord& peer, uint32_t number, QpType type,
                             const QpAttributes& attributes) {
  const Envelope& path = attributes.path.envelope;
  if (peer.type != (type == QpType::kXrcInitiator ? QpType::kXrcTarget : type)) {
    return absl::StrCat("is of type ", std::string(NameOf(peer.type)), ", and this one of ",
                        std::string(NameOf(type)));
  }
  if (peer.state == kReset) return "is in RESET";
  if (peer.state == kInit) return "is still in INIT";
  if (peer.state == kError) {
    const std::string failure = peer.Failure();
    return failure.empty() ? "was moved to ERR" : "is in ERR after " + failure;
  }
  if (peer.peer_qp != number) {
    return absl::StrCat("is connected to QP ", peer.peer_qp, ", not this one");
  }
  if (peer.peer_address != path.source || peer.address != path.destination) {
    return absl::StrCat("takes packets from ", peer.peer_address.ToString(), " to ",
                        peer.address.ToString(), ", but these go from ", path.source.ToString(),
                        " to ", path.destination.ToString(), ": check sgid_index and dgid");
  }
  if (peer.first_receive_psn != attributes.send_psn) {
    return absl::StrCat("expects PSN ", peer.first_receive_psn.value(),
                        " first (its rq_psn), but this QP's sq_psn is ",
                        attributes.send_psn.value());
  }
  return {};
}

}  // namespace

QpDiagnostics::QpDiagnostics(Observer& observer, uint32_t number, QpType type,
                             const QpAttributes& attributes)
    : observer_(observer),
      attributes_(attributes),
      record_(observer.RecordOf(number)),
      number_(number),
      type_(type) {
  if (record_ == nullptr) {
    private_record_ = std::make_unique<QpRecord>();
    record_ = private_record_.get();
    record_->number = number;
  }
  record_->type = type;
}

void QpDiagnostics::Publish() {
  QpRecord& record = *record_;
  const QpState state = attributes_.state;
  // The reason outlasts a reset, since the peer may not have asked for it yet.
  if (state != record.state && (state == kInit || (record.state == kSqe && state == kRts))) {
    record.failure.front() = '\0';
  }
  if (state != record.state) flushes_explained_ = false;
  record.peer_qp = attributes_.destination_qp;
  record.path_mtu = attributes_.path_mtu;
  record.first_receive_psn = attributes_.receive_psn;
  record.address = attributes_.path.envelope.source;
  record.peer_address = attributes_.path.envelope.destination;
  record.state = state;
  ExplainFlushes();
}

[[gnu::cold, gnu::noinline]] void QpDiagnostics::Explain(const std::string& reason) const {
  observer_.Explain(absl::StrCat("QP ", number_, ": ", reason));
}

void QpDiagnostics::ExplainIfVerbose(const std::string& reason) const {
  observer_.ExplainIfVerbose(absl::StrCat("QP ", number_, ": ", reason));
}

[[gnu::cold, gnu::noinline]] void QpDiagnostics::ExplainFailure(const std::string& reason,
                                                                const std::string& aside) const {
  auto& kept = record_->failure;
  if (kept.front() == '\0') kept[reason.copy(kept.data(), kept.size() - 1)] = '\0';
  Explain(aside.empty() ? reason : absl::StrCat(reason, " (", aside, ")"));
}

[[gnu::cold, gnu::noinline]] void QpDiagnostics::ExplainDrop(Counter cause,
                                                             const Packet& packet) const {
  if (record_->counters[cause] != 1) return;
  const std::string line = absl::StrCat(
      "dropped ", OpcodeName(packet.opcode), " with PSN ", packet.psn.value(), " from ",
      packet.info().Has(kDeth) ? absl::StrCat("QP ", packet.source_qp, " at ") : "",
      packet.envelope.source.ToString(), ": ", DescribeDrop(cause, packet));
  // Packets are still on their way whenever a QP is torn down.
  const bool ordinary = cause == Counter::kDropQpState && attributes_.state != kInit;
  ordinary ? ExplainIfVerbose(line) : Explain(line);
}

std::string QpDiagnostics::DescribeDrop(Counter cause, const Packet& packet) const {
  const Envelope& path = attributes_.path.envelope;
  switch (cause) {
    case Counter::kDropQpState:
      return absl::StrCat("the QP is in ", std::string(NameOf(attributes_.state)),
                          attributes_.state < kRtr ? ", and receives only from RTR on" : "");
    case Counter::kDropPartitionKey:
      return absl::StrCat("its P_Key is 0x", absl::Hex(packet.partition_key), ", not 0xffff");
    case Counter::kDropQueueKey:
      return absl::StrCat("its Q_Key is 0x", absl::Hex(packet.queue_key), ", and this QP's is 0x",
                          absl::Hex(attributes_.queue_key));
    case Counter::kDropUnreliable:
      return "an earlier packet of its message was lost or refused";
    case Counter::kDropWrongAddress:
      return absl::StrCat("it is for ", packet.envelope.destination.ToString(),
                          ", and this QP takes only packets from ", path.destination.ToString(),
                          " to ", path.source.ToString(), ": check sgid_index and dgid");
    default:
      return absl::StrCat("a QP of type ", std::string(NameOf(type_)), " takes no such packet");
  }
}

void QpDiagnostics::OnFlushed(bool is_send, uint64_t id) {
  if (flushed_sends_ + flushed_receives_ == 0) first_flushed_id_ = id;
  Count(is_send ? Detail::kSendsFlushed : Detail::kReceivesFlushed);
  ++(is_send ? flushed_sends_ : flushed_receives_);
  // Otherwise the QP is changing its state, and Publish() follows.
  if (record_->state == attributes_.state) ExplainFlushes();
}

void QpDiagnostics::ExplainFlushes() {
  const uint32_t sends = std::exchange(flushed_sends_, 0);
  const uint32_t receives = std::exchange(flushed_receives_, 0);
  if (sends + receives == 0 || !IsFailed(attributes_.state) ||
      std::exchange(flushes_explained_, true)) {
    return;
  }
  const std::string line = absl::StrCat(
      "WR_FLUSH_ERR for ", sends > 0 ? Plural(sends, "send request") : "",
      sends > 0 && receives > 0 ? " and " : "", receives > 0 ? Plural(receives, "receive") : "",
      ", from wr_id 0x", absl::Hex(first_flushed_id_), " on: the QP ");
  const std::string state(NameOf(attributes_.state));
  const std::string failure = record_->Failure();
  if (failure.empty()) return ExplainIfVerbose(absl::StrCat(line, "was moved to ", state));
  // The rest of the reason has had its own line.
  Explain(absl::StrCat(line, "is in ", state, " after ", failure.substr(0, failure.find(": "))));
}

const QpRecord* QpDiagnostics::PeersRecord() const {
  return attributes_.path.local ? observer_.RecordOf(attributes_.destination_qp) : nullptr;
}

std::string QpDiagnostics::WhyPeerIsSilent() const {
  if (!attributes_.path.local || !observer_.SharesRecords()) return {};
  const QpRecord* peer = PeersRecord();
  std::string cause = DescribeAbsence(peer, attributes_.path);
  if (cause.empty()) cause = DescribeMismatch(*peer, number_, type_, attributes_);
  return cause.empty() ? "" : absl::StrCat("peer QP ", attributes_.destination_qp, " ", cause);
}

[[gnu::cold, gnu::noinline]] void QpDiagnostics::CheckDestination(const Path& path,
                                                                  uint32_t qp) const {
  if (!path.local || qp == kMulticastQp || qp == kManagementQp || !observer_.SharesRecords())
    return;
  const QpRecord* peer = observer_.RecordOf(qp);
  const std::string absence = DescribeAbsence(peer, path);
  if (absence.empty()) return;
  const std::string line =
      absl::StrCat("what it sends to QP ", qp, " is dropped: that QP ", absence);
  // Peers finish at different times.
  peer != nullptr && peer->fate != QpRecord::Fate::kOpen ? ExplainIfVerbose(line) : Explain(line);
}

std::string QpDiagnostics::PeersFailure() const {
  const QpRecord* peer = PeersRecord();
  const std::string failure = peer != nullptr ? peer->Failure() : "";
  // Without the peer's own status and work request.
  const size_t colon = failure.find(": ");
  return colon == std::string::npos ? failure : failure.substr(colon + 2);
}

}  // namespace uroce::roce

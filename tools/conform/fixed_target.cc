#include <deque>

#include "absl/strings/str_cat.h"
#include "roce/wire/frame_builder.h"
#include "tools/conform/target.h"

namespace uroce::conform {
namespace {

// The QP lives through all cases, so each begins with a write whose ACK shows where the QP stands.
class FixedTarget : public Target {
 public:
  FixedTarget(std::unique_ptr<Target> frames, const Device& device, roce::Duration patience)
      : frames_(std::move(frames)),
        device_(device),
        patience_(patience),
        opened_(device.fixed->opened),
        next_(opened_.psn) {}

  roce::Envelope envelope() const override { return frames_->envelope(); }
  absl::Status health() const override {
    return frames_->health().ok() ? health_ : frames_->health();
  }
  uint32_t NewPeerQp() override { return device_.fixed->peer_qp; }
  void Settle() override { frames_->Settle(); }
  roce::Time Now() override { return frames_->Now(); }
  void Sleep(roce::Duration duration) override { frames_->Sleep(duration); }

  void Inject(roce::Bytes frame) override {
    case_has_begun_ = true;
    frames_->Inject(frame);
  }

  std::optional<Arrival> Receive(roce::Time deadline) override {
    if (kept_.empty()) return Watch(deadline);
    Arrival arrival = std::move(kept_.front());
    kept_.pop_front();
    return arrival;
  }

  Reply Call(const Request& request, roce::MutableBytes data) override {
    Settle();
    while (std::optional<Arrival> arrival = Watch(Now())) {
      if (kept_.size() < kMaxFrames) kept_.push_back(*std::move(arrival));
    }
    if (request.command == Command::kOpen) return Open(request.setup);
    if (request.command == Command::kFill && !case_has_begun_)
      return Write(request.work.offset, data);
    if (request.command == Command::kRead && Reads() && !has_failed_)
      return Read(request.work.offset, data);
    return Refusal(EOPNOTSUPP, "it needs an agent");
  }

 private:
  static constexpr int kMaxTries = 4;

  bool Reads() const { return (device_.supports & kNeedsRead) != 0; }

  // Notes how far the responses show the QP to have come. `packet_` is the frame, if it is one.
  std::optional<Arrival> Watch(roce::Time deadline) {
    std::optional<Arrival> arrival = frames_->Receive(deadline);
    packet_ = {};
    if (!arrival || ParseFrame(arrival->frame, packet_) != roce::ParseResult::kOk ||
        !packet_.info().Has(roce::kResponse)) {
      packet_ = {};
      return arrival;
    }
    const roce::AckKind kind = roce::AckKindOf(packet_.syndrome);
    const bool out_of_sequence = packet_.syndrome == NakSyndrome(roce::NakCode::kSequence);
    has_failed_ |= kind == roce::AckKind::kNak && !out_of_sequence;
    if (out_of_sequence) next_ = packet_.psn;
    if (kind == roce::AckKind::kAck && packet_.psn.Since(next_) >= 0) next_ = packet_.psn + 1;
    return arrival;
  }

  void Send(roce::Operation operation, uint32_t offset, size_t length, roce::Bytes payload) {
    frames_->Inject(BuildFrame(envelope(),
                               {.opcode = MakeOpcode(roce::Service::kRc, operation),
                                .ack_request = true,
                                .destination_qp = opened_.qp,
                                .psn = next_,
                                .address = opened_.address + offset,
                                .rkey = opened_.rkeys[kAll],
                                .length = static_cast<uint32_t>(length)},
                               payload));
  }

  // A wrong PSN draws a NAK, or the ACK of a duplicate, and either tells the right one.
  bool WritePacket(uint32_t offset, roce::Bytes data) {
    for (int tries = 0; tries < kMaxTries; ++tries) {
      const roce::Psn psn = next_;
      Send(roce::Operation::kWriteOnly, offset, data.size(), data);
      const roce::Time deadline = Now() + patience_;
      while (next_ == psn && Now() < deadline && Watch(deadline)) continue;
      if (next_ != psn + 1 || packet_.psn != psn) continue;
      opened_.psn = next_.value();
      opened_.msn = packet_.msn;
      return true;
    }
    return false;
  }

  Reply Write(uint32_t offset, roce::Bytes data) {
    for (uint32_t done = 0; done < data.size(); done += device_.mtu) {
      if (WritePacket(offset + done,
                      data.subspan(done, std::min<size_t>(device_.mtu, data.size() - done))))
        continue;
      health_ = absl::UnavailableError(
          absl::StrCat("the device does not acknowledge a plain write with PSN ", next_.value(),
                       has_answered_ ? " any more: the case before may have broken its QP"
                                     : ": check the addresses, [qp] and [region] in its file"));
      return {};
    }
    has_answered_ = true;
    return {.opened = opened_};
  }

  Reply Open(const QpSetup& setup) {
    constexpr size_t kLeastBytes = 8;
    kept_.clear();
    case_has_begun_ = has_failed_ = false;
    // Only a device that gives its memory away shows whether that starts as zeros.
    const bool shows_memory = (device_.supports & (kNeedsRead | kNeedsAtomic)) != 0;
    const std::vector<uint8_t> zeros(std::max<size_t>(shows_memory ? setup.reach : 0, kLeastBytes));
    Write(0, roce::Bytes(zeros).first(kLeastBytes));  // This one may be taken for a duplicate.
    return health_.ok() ? Write(0, zeros) : Reply{};
  }

  Reply Read(uint32_t offset, roce::MutableBytes data) {
    for (uint32_t done = 0; done < data.size(); done += device_.mtu) {
      const size_t length = std::min<size_t>(device_.mtu, data.size() - done);
      const roce::Psn psn = next_;
      Send(roce::Operation::kReadRequest, offset + done, length, {});
      const roce::Time deadline = Now() + patience_;
      std::optional<Arrival> response;
      while (next_ == psn && Now() < deadline && (response = Watch(deadline))) continue;
      if (!response || packet_.info().message != roce::Message::kReadResponse ||
          packet_.payload.size() != length) {
        return Refusal(EIO, "the read that checks the memory has no such response");
      }
      std::ranges::copy(packet_.payload, &data[done]);
    }
    return {};
  }

  std::unique_ptr<Target> frames_;
  const Device device_;
  const roce::Duration patience_;
  absl::Status health_;
  Opened opened_;
  roce::Psn next_;
  roce::Packet packet_;
  std::deque<Arrival> kept_;  // The case's, which came before a read of ours.
  bool case_has_begun_ = false;
  bool has_failed_ = false;
  bool has_answered_ = false;
};

}  // namespace

std::unique_ptr<Target> WithFixedQp(std::unique_ptr<Target> frames, const Device& device,
                                    roce::Duration patience) {
  return std::make_unique<FixedTarget>(std::move(frames), device, patience);
}

}  // namespace uroce::conform

// Two live QPs with work outstanding, and the input on the wire between them: it passes, damages,
// marks, repeats, drops and forges their frames. No access may leave what each side has granted.

#include "tests/fuzz/frames.h"

#include <deque>
#include <map>

#include "faults/stage.h"
#include "roce/explain/describe.h"
#include "roce/transport/adapter.h"
#include "roce/wire/icrc.h"
#include "tests/fuzz/fuzzers.h"
#include "tests/fuzz/watched_memory.h"

namespace uroce::fuzz {
namespace {

using roce::QpType;
using roce::SendOpcode;

constexpr uint32_t kWorkDepth = 8;
constexpr uint32_t kFuzzedQp = 17;
constexpr uint32_t kXrcSrq = 5;
constexpr uint32_t kQueueKey = 0x11;
constexpr uint32_t kFuzzedMtu = 256;
constexpr size_t kFramesOnLink = 16;

// One end: an adapter, a QP and the frames that it has sent.
class Station final : public roce::Host, public roce::Link {
 public:
  Station(QpType type, bool shares_receives, bool small_cq)
      : cq_(small_cq ? 2 : 4 * kWorkDepth), shares_receives_(shares_receives) {
    if (type == QpType::kXrcTarget) adapter_.AddXrcSrq(srq_);
    const bool has_srq = shares_receives && type != QpType::kXrcInitiator;
    qp_ = &adapter_.CreateQp({.number = kFuzzedQp,
                              .type = type,
                              .send_cq = &cq_,
                              .receive_cq = &cq_,
                              .srq = has_srq && type != QpType::kXrcTarget ? &srq_ : nullptr,
                              .send = {kWorkDepth, 2, 0},
                              .receive_depth = kWorkDepth,
                              .receive_sge = 2,
                              .signal_all = true});
    memory.Register(adapter_.memory().keys(), kFuzzedQp);
  }

  roce::QueuePair& qp() const { return *qp_; }
  roce::Adapter& adapter() { return adapter_; }

  void Connect(const roce::QpAttributes& attributes) {
    path_ = std::make_shared<roce::Path>(attributes.path);
    Require(qp_->BringUp(attributes).empty(), "a QP could not be brought up");
    memory.AllowRemote(attributes.access);
  }

  void PostReceive(Input& input) {
    const std::array<roce::Sge, 2> list = TakeList(input);
    const bool shared = shares_receives_ || qp_->config().type == QpType::kXrcTarget;
    if (qp_->config().type == QpType::kXrcInitiator) return;
    if ((shared ? srq_.Post(next_id_, list) : qp_->PostReceive(next_id_, list)) != 0) return;
    memory.Lend(next_id_++, list, /*writable=*/true);
  }

  void PostSend(Input& input, const WatchedMemory& peer) {
    using enum SendOpcode;
    roce::SendRequest request{
        .id = next_id_,
        .opcode = input.Among({kSend, kWrite, kRead, kFetchAdd, kCompareSwap, kSendImmediate,
                               kWriteImmediate, kSendInvalidate, kFlush, kAtomicWrite}),
        .flags = input.Among<uint8_t>({0, roce::kFence, roce::kSolicited}),
        .flush = 1,
        .xrc_srq = kXrcSrq,
        .remote_qp = kFuzzedQp,
        .queue_key = kQueueKey,
        .path = qp_->config().type == QpType::kUd ? path_ : nullptr};
    const roce::Sge target = peer.Pick(input);
    request.remote_address = target.address;
    request.rkey = request.immediate_or_key = target.key;
    std::array<roce::Sge, 2> list = TakeList(input);
    const SendOpcode opcode = request.opcode;
    if (opcode == kFetchAdd || opcode == kCompareSwap || opcode == kAtomicWrite) {
      list[0].length = roce::kAtomicBytes;
      list[1].length = 0;
    }
    if (qp_->PostSend(request, list) != 0) return;
    memory.Lend(next_id_++, list, InfoOf(opcode).awaits_response);
  }

  // As the engine and a process do between them.
  void Deliver(roce::Bytes frame) {
    roce::Packet packet;
    if (ParseFrame(frame, packet) != roce::ParseResult::kOk) return adapter_.Receive(frame);
    if (HasValidIcrc(packet)) adapter_.Receive(packet);
  }

  void Work() {
    while (adapter_.Transmit()) continue;
    while (!cq_.empty()) memory.TakeBack(cq_.Pop().id);
  }

  WatchedMemory memory;
  std::deque<std::vector<uint8_t>> sent;

 private:
  std::array<roce::Sge, 2> TakeList(Input& input) const {
    const uint32_t length = input.Near(kFuzzedMtu * input.Below(4) + 64);
    return memory.LocalList(next_id_, length);
  }

  uint8_t* Reserve(size_t bytes, roce::FrameKind /*kind*/) override {
    reserved_ = std::vector<uint8_t>(bytes);
    return sent.size() < kFramesOnLink ? reserved_.data() : nullptr;
  }
  void Commit(size_t /*bytes*/, roce::FrameKind /*kind*/, uint32_t /*source_qp*/) override {
    roce::Packet packet;
    Require(ParseFrame(reserved_, packet) == roce::ParseResult::kOk, "a QP sent a malformed frame");
    sent.push_back(std::move(reserved_));
  }
  roce::Link& LinkTo(const roce::Path& /*path*/, uint32_t /*qp*/) override { return *this; }
  void Raise(roce::AsyncEvent /*event*/, void* /*owner*/) override {}
  void NotifyCompletion(void* /*cq_owner*/) override {}
  void Explain(uint32_t qp, const roce::Reason& reason) override {
    Require(!ExplanationOf(qp, reason).code.empty(), "a reason has no code");
  }

  std::vector<uint8_t> reserved_;
  roce::Counters counters_;
  roce::CompletionQueue cq_;
  roce::ReceiveQueue srq_{
      {.depth = kWorkDepth, .max_sge = 2, .xrc_number = kXrcSrq, .xrc_cq = &cq_}};
  roce::Adapter adapter_{*this, memory, counters_, 1};
  roce::QueuePair* qp_;
  std::shared_ptr<const roce::Path> path_;
  bool shares_receives_;
  uint64_t next_id_ = 0;
};

// The low bit of a step's byte says which station it is for.
enum WireStep {
  kPass,
  kPostSend,
  kPostReceive,
  kDrop,
  kRepeat,
  kForge,
  kWait,
  kModify,
  kMark,
  kWireSteps
};

class Wire {
 public:
  explicit Wire(Input& input) : input_(input) {
    const QpType type = input.Among({QpType::kRc, QpType::kUc, QpType::kUd, QpType::kXrcInitiator});
    const uint8_t options = input.Byte();
    const auto has = [options](int bit) { return (options >> bit & 1) != 0; };
    roce::Envelope envelope{.source = *roce::Gid::Parse(has(0) ? "2001:db8::1" : "192.0.2.1"),
                            .destination = *roce::Gid::Parse(has(0) ? "2001:db8::2" : "192.0.2.2"),
                            .vlan = has(1) ? uint16_t{7} : roce::kNoVlan};
    const roce::Psn psn(has(2) ? roce::Psn::kSpace - 2 : 0);
    const uint8_t depth = has(3) ? 1 : 4;
    const uint32_t access = roce::kRemoteAccess & ~uint32_t{input.Byte()};
    for (const QpType own : {type, type == QpType::kXrcInitiator ? QpType::kXrcTarget : type}) {
      const bool only_receives = own == QpType::kXrcTarget || (has(6) && !stations_.empty());
      stations_.emplace_back(own, has(4), has(5))
          .Connect({.state = only_receives ? roce::QpState::kRtr : roce::QpState::kRts,
                    .timeout = 8,
                    .retry_count = 2,
                    .rnr_retry = has(7) ? roce::kInfiniteRnrRetry : uint8_t{1},
                    .min_rnr_timer = 1,
                    .read_depth = depth,
                    .responder_depth = depth,
                    .access = access,
                    .queue_key = kQueueKey,
                    .path_mtu = kFuzzedMtu,
                    .destination_qp = kFuzzedQp,
                    .receive_psn = psn,
                    .send_psn = psn,
                    .path = {.envelope = envelope, .datagram_mtu = kFuzzedMtu}});
      envelopes_.push_back(envelope);
      std::swap(envelope.source, envelope.destination);
    }
  }

  bool Run() {
    while (!input_.empty()) {
      const uint8_t choice = input_.Byte();
      Step(static_cast<WireStep>(choice / 2 % kWireSteps), choice % 2);
      for (Station& station : stations_) station.Work();
    }
    for (const Station& station : stations_) station.memory.CheckUngrantedBytes();
    return stations_[0].memory.written() || stations_[1].memory.written();
  }

 private:
  void Step(WireStep step, size_t side) {
    using enum roce::QpState;
    Station& own = stations_[side];
    Station& other = stations_[1 - side];
    switch (step) {
      case kPostSend:
        return own.PostSend(input_, other.memory);
      case kPostReceive:
        return own.PostReceive(input_);
      case kForge:
        return Carry(Forge(side), other);
      case kWait:
        now_ += std::chrono::microseconds(input_.Among({1100, 1, 60, 20'000}));
        for (Station& station : stations_) {
          station.adapter().SetTime(now_);
          station.adapter().FireTimers();
        }
        return;
      case kModify:
        own.qp().Modify({.state = input_.Among({kSqd, kRts, kError})}, roce::kAttrState);
        return;
      default:
        if (own.sent.empty()) return;
        if (step == kMark) faults::MarkCongestion(own.sent.front());
        if (step != kDrop) Carry(own.sent.front(), other);
        if (step != kRepeat) own.sent.pop_front();
    }
  }

  void Carry(std::vector<uint8_t> frame, Station& to) {
    input_.Damage(frame);
    MendChecksums(frame);
    // A copy of the exact size, so that ASan sees a read past the end.
    to.Deliver(std::vector<uint8_t>(frame));
  }

  // A frame as if from that side, with each field at or near the value that would be accepted.
  std::vector<uint8_t> Forge(size_t side) {
    const Station& to = stations_[1 - side];
    const auto service = static_cast<uint8_t>(ServiceOf(to.qp().config().type));
    roce::Headers headers{.opcode = static_cast<uint8_t>(service ^ input_.Byte())};
    const roce::OpcodeInfo& info = headers.info();
    const roce::QpAttributes state = to.qp().Query();
    const roce::Psn psn = info.Has(roce::kResponse) ? state.send_psn.Previous() : state.receive_psn;
    headers.psn = roce::Psn(input_.Near(psn.value()));
    headers.destination_qp = kFuzzedQp;
    headers.xrc_srq = kXrcSrq;
    headers.queue_key = kQueueKey;
    headers.ack_request = true;
    headers.swap_or_add = headers.flush = 1;
    uint32_t payload = 0;
    if (info.Has(roce::kPayload)) payload = input_.Near(kFuzzedMtu) % (roce::kMaxPathMtu + 1);
    if (info.Has(roce::kAeth)) headers.syndrome = input_.Byte();
    if (info.Has(roce::kReth | roce::kAtomicEth | roce::kIeth)) {
      const roce::Sge target = to.memory.Pick(input_);
      headers.address = target.address;
      headers.rkey = headers.invalidate_key = target.key;
      headers.length = input_.Near(payload + kFuzzedMtu * input_.Below(4));
    }
    return roce::BuildFrame(envelopes_[side], headers, std::vector<uint8_t>(payload, 'f'));
  }

  Input& input_;
  roce::Time now_{};
  std::deque<Station> stations_;
  std::vector<roce::Envelope> envelopes_;
};

constexpr int kHostFrames = 7;

}  // namespace

void MendChecksums(roce::MutableBytes frame) {
  constexpr size_t kChecksumAt = 10;
  if (frame.size() < roce::kEthernetBytes + roce::kVlanBytes + roce::kIpv4Bytes) return;
  const bool tagged = roce::Load16(&frame[12]) == roce::kEtherTypeVlan;
  uint8_t* ip = &frame[roce::kEthernetBytes + (tagged ? roce::kVlanBytes : 0)];
  if (roce::Load16(ip - 2) == roce::kEtherTypeIpv4) {
    roce::Store16(ip + kChecksumAt, 0);
    roce::Store16(ip + kChecksumAt, ~roce::OnesComplementSum({ip, roce::kIpv4Bytes}));
  }
  roce::Packet packet;
  if (ParseFrame(frame, packet) != roce::ParseResult::kOk) return;
  roce::SealFrame(frame.first(ip - frame.data() + packet.datagram.size()));
}

bool FuzzFrames(Input input) {
  return input.Below(kHostFrames + 1) == kHostFrames ? FuzzHostFrames(input) : Wire(input).Run();
}

Seeds FrameSeeds() {
  Seeds seeds;
  const std::string receive = Choices({2 * kPostReceive + 1, 3, 0});
  std::string exchange;
  for (int i = 0; i < 4; ++i) exchange += Choices({2 * kPass, 0, 2 * kPass + 1, 0});
  const auto send = [](int opcode, int packets) {
    return Choices({2 * kPostSend, opcode, 0, 0, 0, 0, packets - 1, 0});
  };
  // Each type of QP, with each operation that it has, after a plain send.
  for (const int type : {0, 1, 2, 3}) {
    for (int opcode = 0; opcode < (type == 2 ? 1 : 10); ++opcode) {
      seeds.push_back(Choices({0, type, opcode % 3 * 7, 0}) + receive + receive + send(0, 1) +
                      exchange + send(opcode, 3) + exchange);
    }
  }
  seeds.push_back(Choices({0, 0, 0, 0}) + send(1, 3) + Choices({2 * kDrop, 2 * kWait, 0}) +
                  exchange + exchange);
  seeds.push_back(Choices({0, 0, 0, 0, 2 * kForge, static_cast<int>(roce::Operation::kWriteOnly)}));
  // A CNP slows the second write.
  seeds.push_back(Choices({0, 0, 0, 0}) + send(1, 1) + Choices({2 * kMark, 0}) + exchange +
                  send(1, 4) + Choices({2 * kWait, 3}) + exchange);
  for (const std::string& seed : HostFrameSeeds()) seeds.push_back(Choices({kHostFrames}) + seed);
  return seeds;
}

}  // namespace uroce::fuzz

#include <algorithm>
#include <deque>

#include "roce/explain/describe.h"
#include "roce/wire/icrc.h"
#include "sim/node.h"
#include "tools/conform/local_cm.h"
#include "tools/conform/target.h"

namespace uroce::conform {
namespace {

using roce::QpState;

constexpr uint64_t kBufferAddress = 0x10000000;
constexpr uint32_t kLocalSrq = 0x34;

// One case's machine. It is the link out of itself.
class Machine : public roce::Link {
 public:
  Machine(const roce::Envelope& inbound, const roce::Time& now)
      : node_(inbound.destination, inbound.destination_mac, 1), now_(now) {
    node_.AddRoute(inbound.source, *this);
    attributes_.path = node_.PathTo(sim::Node(inbound.source, inbound.source_mac, 1));
    node_.adapter().SetTime(now);
  }

  sim::Node& node() { return node_; }
  std::deque<Arrival>& sent() { return sent_; }

  void Deliver(roce::Bytes frame) {
    roce::Packet packet;
    const bool sound = ParseFrame(frame, packet) == roce::ParseResult::kOk;
    sound&& packet.destination_qp == roce::kManagementQp ? cm_->Receive(packet)
                                                         : node_.Deliver(frame);
  }

  void Transmit() {
    while (std::optional<std::vector<uint8_t>> frame = cm_->NextFrame()) {
      if (sent_.size() < kMaxFrames) sent_.push_back({*std::move(frame), now_});
    }
    while (sent_.size() < kMaxFrames && node_.adapter().Transmit()) continue;
  }

  roce::Time NextDeadline() {
    return std::min(node_.adapter().NextDeadline(), cm_->NextDeadline());
  }

  Reply Call(const Request& request, roce::MutableBytes data) {
    switch (request.command) {
      case Command::kOpen:
        return Open(request.setup);
      case Command::kModify:
        return Modify(static_cast<QpState>(request.value));
      case Command::kPostSend:
        return PostSend(request.work);
      case Command::kPostReceive:
        return Refusal(shares_receives_ ? srq_.Post(request.work.id, ListOf(request.work))
                                        : qp_->PostReceive(request.work.id, ListOf(request.work)),
                       "the receive");
      case Command::kArm:
        srq_.SetLimit(request.value);
        return {};
      case Command::kManage:
        return cm_->Take(request.value, static_cast<uint16_t>(request.port));
      case Command::kFill:
        std::ranges::copy(data, buffer_.begin() + request.work.offset);
        return {};
      case Command::kRead:
        std::copy_n(buffer_.begin() + request.work.offset, data.size(), data.begin());
        return {};
      case Command::kPollCompletion:
        return PollCompletion();
      case Command::kPollEvent:
        if (events_taken_ == node_.events().size()) return cm_->PollEvent();
        return {.found = 1, .value = static_cast<uint32_t>(node_.events()[events_taken_++])};
      case Command::kQueryState:
        return {.found = 1, .value = static_cast<uint32_t>(qp_->state())};
      case Command::kOpenProbe:
        break;
    }
    return Refusal(EINVAL, "no such command");
  }

 private:
  uint8_t* Reserve(size_t /*bytes*/, roce::FrameKind /*kind*/) override {
    return sent_.size() < kMaxFrames ? frame_.data() : nullptr;
  }
  void Commit(size_t bytes, roce::FrameKind /*kind*/, uint32_t /*source_qp*/) override {
    sent_.push_back({{frame_.begin(), frame_.begin() + bytes}, now_});
    roce::SealFrame(sent_.back().frame);
  }

  Reply Open(const QpSetup& setup) {
    using enum roce::QpType;
    const std::map<uint32_t, roce::QpType> types = {{kRcQp, kRc},
                                                    {kUcQp, kUc},
                                                    {kUdQp, kUd},
                                                    {kXrcSendQp, kXrcInitiator},
                                                    {kXrcReceiveQp, kXrcTarget}};
    shares_receives_ = (setup.needs & kNeedsSrq) != 0 || setup.kind == kXrcReceiveQp;
    node_.adapter().AddXrcSrq(srq_);
    qp_ = &node_.adapter().CreateQp({.number = node_.NewQpNumber(),
                                     .type = types.at(setup.kind),
                                     .send_cq = &cq_,
                                     .receive_cq = &cq_,
                                     .srq = shares_receives_ ? &srq_ : nullptr,
                                     .send = {.depth = kQueueDepth, .max_sge = 2},
                                     .receive_depth = kQueueDepth,
                                     .receive_sge = 2});
    attributes_ = {.state = static_cast<QpState>(setup.state),
                   .timeout = static_cast<uint8_t>(setup.timeout),
                   .retry_count = static_cast<uint8_t>(setup.retry_count),
                   .rnr_retry = static_cast<uint8_t>(setup.rnr_retry),
                   .min_rnr_timer = static_cast<uint8_t>(setup.min_rnr_timer),
                   .read_depth = static_cast<uint8_t>(setup.read_depth),
                   .responder_depth = static_cast<uint8_t>(setup.responder_depth),
                   .access = setup.access,
                   .queue_key = setup.queue_key,
                   .path_mtu = setup.mtu,
                   .destination_qp = setup.peer_qp,
                   .receive_psn = roce::Psn(setup.receive_psn),
                   .send_psn = roce::Psn(setup.send_psn),
                   .path = attributes_.path};
    Reply reply = Outcome(qp_->BringUp(attributes_));
    cm_.emplace(now_, *qp_, attributes_);
    reply.opened = {.address = kBufferAddress, .qp = qp_->config().number, .srq = kLocalSrq};
    roce::KeyTable& keys = node_.adapter().memory().keys();
    for (uint32_t region = 0; region < kWindow; ++region) {
      reply.opened.lkeys[region] = reply.opened.rkeys[region] =
          keys.Add(roce::KeyKind::kRegion,
                   {region == kForeign ? 1U : 0U, AccessOf(region, setup.needs), kBufferAddress,
                    kBufferBytes, reinterpret_cast<uintptr_t>(buffer_.data())});
    }
    keys.Remove(reply.opened.rkeys[kStale]);
    const uint32_t window = keys.Add(roce::KeyKind::kWindowType2, {});
    binding_ = {
        .window_key = window, .new_key = window ^ 1, .region_key = reply.opened.lkeys[kAll]};
    reply.opened.rkeys[kWindow] = binding_.new_key;
    return reply;
  }

  Reply Modify(QpState state) {
    attributes_.state = state;
    const uint32_t required = RequiredAttributes(qp_->config().type, qp_->state(), state);
    return Outcome(qp_->Modify(attributes_, roce::kAttrState | required));
  }

  static Reply Outcome(const roce::Reason& refusal) {
    return refusal.empty() ? Reply{} : Refusal(EINVAL, Describe(refusal));
  }

  static std::vector<roce::Sge> ListOf(const Work& work) {
    std::vector<roce::Sge> list = {
        {kBufferAddress + work.offset, work.length, work.lkey},
        {kBufferAddress + work.second_offset, work.second_length, work.lkey}};
    std::erase_if(list, [](const roce::Sge& sge) { return sge.length == 0; });
    return list;
  }

  Reply PostSend(const Work& work) {
    roce::SendRequest request = SendRequestOf(work);
    request.binding = binding_;
    request.binding.access = work.access;
    request.binding.address = kBufferAddress + work.offset;
    request.binding.length = work.length;
    const bool has_list =
        !InfoOf(request.opcode).local && request.opcode < roce::SendOpcode::kFlush;
    return Refusal(qp_->PostSend(request, has_list ? ListOf(work) : std::vector<roce::Sge>()),
                   "the work request");
  }

  roce::SendRequest SendRequestOf(const Work& work) const {
    const bool datagram = qp_->config().type == roce::QpType::kUd;
    return {.id = work.id,
            .opcode = static_cast<roce::SendOpcode>(work.opcode),
            .flags = static_cast<uint8_t>(work.flags),
            .flush = 1,  // Global visibility, of a range.
            .immediate_or_key = work.immediate_or_key,
            .remote_address = work.remote_address,
            .rkey = work.rkey,
            .flush_length = work.length,
            .swap_or_add = work.swap_or_add,
            .compare = work.compare,
            .xrc_srq = work.srq,
            .remote_qp = attributes_.destination_qp,
            .queue_key = work.queue_key,
            .path = datagram ? std::make_shared<roce::Path>(attributes_.path) : nullptr};
  }

  Reply PollCompletion() {
    if (cq_.empty()) return {};
    const roce::Completion done = cq_.Pop();
    return {
        .found = 1,
        .completed = {done.id, static_cast<uint32_t>(done.status), static_cast<uint32_t>(done.kind),
                      done.flags, done.length, done.immediate_or_key, done.source_qp}};
  }

  // The second half takes what a broken bounds check lets through.
  std::vector<uint8_t> buffer_ = std::vector<uint8_t>(size_t{2} * kBufferBytes);
  std::array<uint8_t, roce::kMaxFrameBytes> frame_{};
  std::deque<Arrival> sent_;
  roce::CompletionQueue cq_{2 * kQueueDepth};
  roce::ReceiveQueue srq_{
      {.depth = kQueueDepth, .max_sge = 2, .xrc_number = kLocalSrq, .xrc_cq = &cq_}};
  sim::Node node_;
  const roce::Time& now_;
  roce::QueuePair* qp_ = nullptr;
  roce::QpAttributes attributes_;
  bool shares_receives_ = false;
  roce::WindowBinding binding_;
  std::optional<LocalCm> cm_;
  size_t events_taken_ = 0;
};

class LocalTarget : public Target {
 public:
  roce::Envelope envelope() const override { return kUsualEnvelope; }
  uint32_t NewPeerQp() override { return kProbePeerQp; }

  Reply Call(const Request& request, roce::MutableBytes data) override {
    if (request.command == Command::kOpen) {
      machine_ = std::make_unique<Machine>(envelope(), now_);
    } else {
      Settle();
    }
    Reply reply = machine_->Call(request, data);
    Settle();
    return reply;
  }

  // Nothing is sent in between, so that injected frames arrive as a burst.
  void Inject(roce::Bytes frame) override { machine_->Deliver(frame); }

  void Settle() override { machine_->Transmit(); }

  std::optional<Arrival> Receive(roce::Time deadline) override {
    std::deque<Arrival>& sent = machine_->sent();
    Settle();
    while (sent.empty() && now_ < deadline) Advance(deadline);
    if (sent.empty()) return std::nullopt;
    Arrival arrival = std::move(sent.front());
    sent.pop_front();
    return arrival;
  }

  roce::Time Now() override { return now_; }

  void Sleep(roce::Duration duration) override {
    Settle();
    for (const roce::Time end = now_ + duration; now_ < end;) Advance(end);
  }

 private:
  roce::Adapter& adapter() { return machine_->node().adapter(); }

  // Goes to the next timer, but not past `limit`.
  void Advance(roce::Time limit) {
    now_ = std::clamp(machine_->NextDeadline(), now_, limit);
    adapter().SetTime(now_);
    adapter().FireTimers();
    Settle();
  }

  roce::Time now_{};
  std::unique_ptr<Machine> machine_;
};

}  // namespace

std::unique_ptr<Target> MakeLocalTarget() { return std::make_unique<LocalTarget>(); }

}  // namespace uroce::conform

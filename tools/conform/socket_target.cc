#include <deque>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/os/frame_listener.h"
#include "pmd/ipc/os/frame_stream.h"
#include "tools/conform/protocol_text.h"
#include "tools/conform/target.h"

namespace uroce::conform {
namespace {

// In real time: for the device to connect, and for each answer.
constexpr std::chrono::minutes kLongestSilence(10);

// RFC 826. Empty unless the frame asks for the runner's address.
std::vector<uint8_t> ArpReplyTo(roce::Bytes frame, const roce::Envelope& own) {
  constexpr std::array<uint8_t, 10> kRequest = {0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, 1};
  constexpr size_t kType = 12, kSender = 22, kTarget = 32, kEnd = 42, kShortestFrame = 60;
  if (frame.size() < kEnd || !std::ranges::equal(frame.subspan(kType, kRequest.size()), kRequest) ||
      roce::Gid::FromIpv4(roce::Load32(&frame[kEnd - 4])) != own.source) {
    return {};
  }
  std::vector<uint8_t> reply(kShortestFrame);
  std::copy_n(&frame[kSender], sizeof(roce::Mac), reply.data());
  roce::StoreRaw(&reply[sizeof(roce::Mac)], own.source_mac);
  roce::StoreRaw(&reply[kType], kRequest);
  reply[kSender - 1] = 2;
  roce::StoreRaw(&reply[kSender], own.source_mac);
  roce::Store32(&reply[kTarget - 4], own.source.ipv4());
  std::copy_n(&frame[kSender], kTarget - kSender, &reply[kTarget]);
  return reply;
}

// Frames, the agent's requests and the time share one stream. So a device that drives the clock
// takes turns with the runner, and a run repeats exactly.
class SocketTarget : public Target {
 public:
  SocketTarget(pmd::Descriptor socket, const Device& device, roce::Duration step)
      : stream_(std::move(socket)), device_(device), step_(step) {
    if (device_.drives_clock) AwaitTime();
  }

  roce::Envelope envelope() const override { return device_.envelope; }
  absl::Status health() const override { return health_; }
  uint32_t NewPeerQp() override {
    arrived_.clear();
    return ++peer_qp_;
  }

  Reply Call(const Request& request, roce::MutableBytes data) override {
    Settle();
    stream_.AddText(TextOf(request, data));
    const std::optional<std::string> line = AwaitText();
    Reply reply = line ? ParseReply(request.command, *line, data) : Reply{};
    if (reply.error == EPROTO) Lose("breaks the protocol: " + reply.reason + AdviceOn(*line));
    return reply;
  }

  void Inject(roce::Bytes frame) override {
    stream_.AddFrame(frame.data(), frame.size());
    unsettled_ = true;
  }

  void Settle() override {
    if (std::exchange(unsettled_, false)) Sleep(step_);
  }

  std::optional<Arrival> Receive(roce::Time deadline) override {
    while (arrived_.empty() && health_.ok() && Now() < deadline)
      RunTo(std::min(deadline, Now() + step_));
    if (arrived_.empty()) return std::nullopt;
    Arrival arrival = std::move(arrived_.front());
    arrived_.pop_front();
    arrival.time = std::min(arrival.time, Now());
    return arrival;
  }

  roce::Time Now() override {
    // Once the device is lost, every deadline has to pass.
    if (!health_.ok()) return time_ += kLongestSilence;
    return device_.drives_clock ? time_ : pmd::Now();
  }

  void Sleep(roce::Duration duration) override {
    for (const roce::Time end = Now() + duration; health_.ok() && Now() < end;) RunTo(end);
  }

 private:
  void Lose(const std::string& what_it_did) {
    if (!device_.drives_clock) time_ = pmd::Now();
    health_.Update(absl::UnavailableError("the device " + what_it_did));
  }

  std::string AdviceOn(const std::string& line) const {
    const bool unforeseen = pmd::ParseTimeLine(line) && !device_.drives_clock;
    return unforeseen ? ". It drives the clock, so put `clock = true` in its file" : "";
  }

  // It may return early.
  void RunTo(roce::Time time) {
    if (device_.drives_clock) {
      stream_.AddText(pmd::UntilLine(time.time_since_epoch()));
      return AwaitTime();
    }
    if (const std::optional<std::string> line = TakeFramesUntil(time))
      Lose("has sent a line unasked" + AdviceOn(*line));
  }

  void AwaitTime() {
    const std::optional<std::string> line = AwaitText();
    if (!line) return;
    const std::optional<roce::Duration> time = pmd::ParseTimeLine(*line);
    if (!time) return Lose("has sent another line where `time NANOSECONDS` was due");
    if (roce::Time(*time) < time_) return Lose("has let its time go back");
    standstills_ = roce::Time(*time) == time_ ? standstills_ + 1 : 0;
    if (standstills_ > kMaxFrames) return Lose("does not let its time go on");
    time_ = roce::Time(*time);
    for (Arrival& arrival : arrived_) arrival.time = std::min(arrival.time, time_);
  }

  std::optional<std::string> AwaitText() {
    std::optional<std::string> line = TakeFramesUntil(pmd::Now() + kLongestSilence);
    if (!line) Lose(absl::StrCat("has not answered for ", kLongestSilence.count(), " minutes"));
    return line;
  }

  // Or until a line comes, which it returns.
  std::optional<std::string> TakeFramesUntil(roce::Time real_deadline) {
    while (health_.ok()) {
      const std::optional<pmd::FrameStream::Message> message = stream_.Await(real_deadline);
      if (!message && !stream_.problem().empty()) Lose(stream_.problem());
      if (!message) break;
      if (message->is_text) return std::string(message->bytes);
      Sort({reinterpret_cast<const uint8_t*>(message->bytes.data()), message->bytes.size()});
      if (pmd::Now() >= real_deadline + step_) break;
    }
    return std::nullopt;
  }

  void Sort(roce::Bytes frame) {
    roce::Packet packet;
    const roce::ParseResult result = ParseFrame(frame, packet);
    if (result == roce::ParseResult::kNotRoce) {
      const std::vector<uint8_t> reply = ArpReplyTo(frame, device_.envelope);
      if (!reply.empty() && stream_.unsent_bytes() < kBufferBytes)
        stream_.AddFrame(reply.data(), reply.size());
      return;
    }
    const uint32_t qp = packet.destination_qp;
    const bool of_earlier_case = !device_.fixed && qp > kProbePeerQp && qp < peer_qp_;
    if (of_earlier_case || arrived_.size() >= kMaxFrames) return;
    // A simulator says afterwards what the time was.
    arrived_.push_back(
        {{frame.begin(), frame.end()}, device_.drives_clock ? roce::kNever : pmd::Now()});
  }

  pmd::FrameStream stream_;
  const Device device_;
  const roce::Duration step_;
  absl::Status health_;
  roce::Time time_{};
  size_t standstills_ = 0;
  bool unsettled_ = false;
  uint32_t peer_qp_ = kProbePeerQp;
  std::deque<Arrival> arrived_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> AwaitSocketTarget(const std::string& path,
                                                          const Device& device,
                                                          roce::Duration step) {
  const pmd::FrameListener listener(path);
  if (!listener.error().empty()) return absl::UnavailableError(listener.error());
  if (isatty(STDERR_FILENO) != 0) std::fputs("uroce: waiting for the device to connect\n", stderr);
  for (const roce::Time end = pmd::Now() + kLongestSilence; pmd::Now() < end;) {
    constexpr int kLookMs = 1000;
    pollfd waiter{listener.fd(), POLLIN};
    poll(&waiter, 1, kLookMs);
    if (pmd::Descriptor socket = listener.Accept(); socket.valid()) {
      return std::make_unique<SocketTarget>(std::move(socket), device, step);
    }
  }
  return absl::UnavailableError(absl::StrCat("no device has connected to ", path, " in ",
                                             kLongestSilence.count(), " minutes"));
}

}  // namespace uroce::conform

#include "tools/conform/runner.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "roce/queues/send_queue.h"
#include "roce/transport/qp_attributes.h"
#include "tools/conform/management.h"
#include "tools/conform/protocol_text.h"

namespace uroce::conform {
namespace {

using absl::OkStatus;
using absl::Status;
using absl::StrCat;
using std::chrono::microseconds;

constexpr roce::Duration kPollInterval = std::chrono::milliseconds(1);

// A case fails with kAborted, and is skipped with kUnimplemented.
Status Saw(const std::string& what) { return absl::AbortedError(what); }

uint64_t FieldOf(const Observation& seen, const std::string& field) {
  for (const auto& [name, value] : seen.fields) {
    if (name == field) return value;
  }
  return 0;
}

int64_t PsnOf(const Observation& packet) { return static_cast<int64_t>(FieldOf(packet, "psn")); }

class CaseRun {
 public:
  CaseRun(const Case& script, Target& target, const Timing& timing)
      : script_(script), target_(target), timing_(timing) {}

  Outcome Finish() {
    Status status = Do({.line = script_.line, .text = "set up the QP"}, [this] { return Open(); });
    for (const Step& step : script_.steps) {
      if (status.ok()) status = Do(step, [&] { return Perform(step); });
    }
    const Step end{.line = outcome_.line, .text = "expect nothing more at the end of the case"};
    if (status.ok()) status = Do(end, [this] { return ExpectSilence(timing_.quiet); });
    if (status.ok()) status = Do(end, [this] { return ExpectNoCompletion({}); });
    if (status.ok()) return std::move(outcome_);
    using enum Outcome::Result;
    outcome_.result = absl::IsUnimplemented(status) ? kSkipped : kFailed;
    if (!target_.health().ok()) outcome_.result = kError;
    outcome_.observed = std::string(status.message());
    return std::move(outcome_);
  }

 private:
  Status Do(const Step& step, const std::function<Status()>& action) {
    outcome_.line = step.line;
    outcome_.step = step.text;
    const Status status = action();
    return target_.health().ok() ? status : target_.health();
  }

  Status Perform(const Step& step) {
    const Pattern& pattern = step.patterns.front();
    if (Status status = CheckRegion(pattern); !status.ok()) return status;
    const auto duration = microseconds(pattern.Get("for"));
    if (step.action < Action::kAllow) outcome_.trace.push_back(step.text);
    if (step.action < Action::kWait) last_stimulus_ = target_.Now();
    switch (step.action) {
      case Action::kPost:
        return Post(pattern);
      case Action::kModify:
        return Call({.command = Command::kModify, .value = pattern.Get32("state")});
      case Action::kArm:
        return Call({.command = Command::kArm, .value = pattern.Get32("limit")});
      case Action::kManage:
        return Manage(pattern.name);
      case Action::kFill:
        return Access(Command::kFill, pattern).status();
      case Action::kInject:
        Inject(pattern);
        break;
      case Action::kAnswer:
        return Answer(pattern);
      case Action::kWait:
        target_.Sleep(duration);
        break;
      case Action::kAllow:
        allowed_.push_back(&pattern);
        break;
      case Action::kAllowRetransmissions:
        allows_retransmissions_ = true;
        break;
      case Action::kExpectPacket:
        return ExpectPacket(step.patterns);
      case Action::kExpectSilence:
        return ExpectSilence(std::max<roce::Duration>(duration, timing_.quiet));
      case Action::kExpectCompletion:
        return ExpectCompletion(pattern);
      case Action::kExpectNoCompletion:
        return ExpectNoCompletion(std::max<roce::Duration>(duration, timing_.quiet));
      case Action::kExpectEvent:
        return ExpectValue(Command::kPollEvent, pattern);
      case Action::kExpectState:
        return IfItCanTell("state", ExpectValue(Command::kQueryState, pattern));
      case Action::kExpectMemory:
        return IfItCanTell("memory", ExpectMemory(step));
    }
    return OkStatus();
  }

  // The packets are worth judging even where the device shows no more than those.
  Status IfItCanTell(const char* what, Status status) {
    if (!absl::IsUnimplemented(status)) return status;
    outcome_.unchecked.insert(what);
    return OkStatus();
  }

  Status CheckRegion(const Pattern& pattern) const {
    const uint64_t region = pattern.Get("region", kAll);
    if ((connection_.opened.regions >> region & 1) != 0) return OkStatus();
    return absl::UnimplementedError(
        StrCat("the device has no ", std::string(kRegionNames[region]), " region"));
  }

  void Inject(const Pattern& packet) {
    outcome_.exchange.push_back(
        {outcome_.line, target_.Now() - start_, false, FrameFor(packet, connection_)});
    target_.Inject(outcome_.exchange.back().frame);
  }

  // The answer is left in `reply_`.
  Status Call(const Request& request, roce::MutableBytes data = {}) {
    const Command command = request.command;
    if (!IsPoll(command) && command != Command::kRead && command != Command::kQueryState) {
      outcome_.exchange.push_back(
          {outcome_.line, target_.Now() - start_, false, {}, TextOf(request, data)});
    }
    reply_ = target_.Call(request, data);
    if (reply_.error != 0) {
      return reply_.error == EOPNOTSUPP ? absl::UnimplementedError(reply_.reason)
                                        : Saw("a refusal: " + reply_.reason);
    }
    if (reply_.opened.psn != kAsAsked) {
      connection_.setup.receive_psn = reply_.opened.psn;
      connection_.opened.msn = reply_.opened.msn;
    }
    return target_.health();
  }

  Status Manage(const std::string& word) {
    const std::vector<std::string> steps = Words("listen connect accept reject disconnect");
    const auto step = static_cast<uint32_t>(std::ranges::find(steps, word) - steps.begin());
    Status status =
        Call({.command = Command::kManage, .value = step, .port = RunnersPort(connection_)});
    if (step == kListen) connection_.listening_port = reply_.value;
    return status;
  }

  Status Open() {
    connection_ = {.setup = script_.setup, .envelope = target_.envelope()};
    QpSetup& setup = connection_.setup;
    setup.peer_qp = target_.NewPeerQp();
    if (Status status = Call({.command = Command::kOpen, .setup = setup}); !status.ok()) {
      return status;
    }
    Opened& opened = connection_.opened = reply_.opened;
    // Any key that the device has not given out will do.
    if ((opened.regions >> kStale & 1) == 0) {
      opened.rkeys[kStale] = opened.rkeys[kAll] ^ 0x101;
      opened.lkeys[kStale] = opened.lkeys[kAll] ^ 0x101;
      opened.regions |= 1 << kStale;
    }
    // A responder announces its credits, or a requester that counts them may hold sends back.
    if (IsReliableQp(setup.kind) && (setup.needs & kNeedsRequester) != 0 &&
        static_cast<roce::QpState>(setup.state) == roce::QpState::kRts) {
      const Pattern credits{.name = "ACK", .fields = {{"psn", {{UINT64_MAX, UINT64_MAX}}}}};
      Inject(credits);
    }
    last_stimulus_ = target_.Now();
    return OkStatus();
  }

  Status Post(const Pattern& given) {
    const auto flag = [&given](const char* field, uint32_t bit, uint64_t usual) {
      return given.Get(field, usual) != 0 ? bit : 0;
    };
    const bool invalidates =
        given.Get("work") == static_cast<uint64_t>(roce::SendOpcode::kLocalInvalidate);
    const Work work{
        .id = given.Get("id", ++posted_),
        .remote_address = kPeerAddress + given.Get("address"),
        .swap_or_add = given.Get("add", given.Get("swap", given.Get("value"))),
        .compare = given.Get("compare"),
        .opcode = given.Get32("work"),
        .flags = flag("signaled", roce::kSignaled, 1) | flag("fence", roce::kFence, 0) |
                 flag("solicited", roce::kSolicited, 0),
        .offset = given.Get32("offset"),
        .length = given.Get32("length", 8),
        .second_offset = given.Get32("offset2"),
        .second_length = given.Get32("length2"),
        .lkey = connection_.opened.lkeys[given.Get("region", kAll)],
        .rkey = given.Get32("rkey", kPeerKey),
        .immediate_or_key = given.Get32(
            "imm", given.Get32("invalidate", invalidates ? connection_.opened.rkeys[kWindow] : 0)),
        .queue_key = given.Get32("qkey", connection_.setup.queue_key),
        .srq = given.Get32("srq", kPeerSrq),
        .access = given.Get32("access", QpSetup().access)};
    const bool receive = work.opcode == kReceiveWork;
    return Call({.command = receive ? Command::kPostReceive : Command::kPostSend, .work = work});
  }

  // Fills or reads the range that the pattern's data covers.
  absl::StatusOr<Data> Access(Command command, const Pattern& pattern) {
    Data data = *pattern.data;
    const Work range{.offset = pattern.Get32("offset"),
                     .length = static_cast<uint32_t>(data.size())};
    if (Status status = Call({.command = command, .work = range}, data); !status.ok())
      return status;
    return data;
  }

  // Sends every response to the last read request, from a memory that holds the pattern's data.
  Status Answer(const Pattern& given) {
    const Data& memory = *given.data;
    const uint64_t address = FieldOf(last_read_, "address");
    const uint64_t length = FieldOf(last_read_, "length");
    if (last_read_.name.empty() || address > memory.size() || length > memory.size() - address) {
      return Saw(StrCat("no read within that data: ", last_read_.ToString()));
    }
    const uint64_t mtu = connection_.setup.mtu;
    uint64_t psn = PsnOf(last_read_);
    for (uint64_t done = 0; done == 0 || done < length; done += mtu, ++psn) {
      const bool last = done + mtu >= length;
      const char* part = done == 0 ? (last ? "ONLY" : "FIRST") : (last ? "LAST" : "MIDDLE");
      const uint8_t* from = memory.data() + address + done;
      Pattern response{StrCat("READ_RESPONSE_", part), given.fields,
                       Data(from, from + std::min(mtu, length - done))};
      response.fields["psn"] = {{psn, psn}};
      Inject(response);
    }
    return OkStatus();
  }

  bool IsResponse(const std::string& name) const {
    const std::optional<uint8_t> opcode = OpcodeNamed(name, connection_.setup.kind);
    return opcode && roce::kOpcodes[*opcode].Has(roce::kResponse);
  }

  // Whether a device may send this though no line asks for it. A responder may acknowledge any
  // packet, and as often as it likes, so only an ACK past what the script awaits is wrong.
  bool IsFree(const Observation& packet, const std::vector<Pattern>& awaited) const {
    if (packet.name == "CNP" || packet.name == "MRA") return true;
    for (const Pattern* pattern : allowed_) {
      if (pattern->Matches(packet)) return true;
    }
    // The CM's timers are the device's own affair.
    if (IsManagementName(packet.name)) return expected_messages_.contains(packet.name);
    const int64_t psn = PsnOf(packet);
    if (!IsResponse(packet.name)) return allows_retransmissions_ && psn <= highest_request_;
    if (packet.name != "ACK") return false;
    return psn <= acknowledged_ || std::ranges::any_of(awaited, [&](const Pattern& pattern) {
             return IsResponse(pattern.name) &&
                    psn < static_cast<int64_t>(pattern.Get("psn", INT64_MAX));
           });
  }

  Status Accept(const Observation& packet, const Pattern& pattern, roce::Time time) {
    if (IsResponse(packet.name)) {
      acknowledged_ =
          std::max(acknowledged_, PsnOf(packet) - (packet.name.ends_with("NAK") ? 1 : 0));
    } else if (IsManagementName(packet.name)) {
      expected_messages_.insert(packet.name);
    } else if (packet.name != "CNP") {
      highest_request_ = std::max(highest_request_, PsnOf(packet));
    }
    if (packet.name == "READ_REQUEST") last_read_ = packet;
    const auto waited = std::chrono::duration_cast<microseconds>(time - last_stimulus_);
    if (!pattern.fields.contains("after") || waited >= microseconds(pattern.Get("after"))) {
      return OkStatus();
    }
    return Saw(StrCat(packet.ToString(), " after only ", waited.count(), "us"));
  }

  // Takes packets until one is awaited or wrong. Returns kDeadlineExceeded if none is.
  Status Listen(const std::vector<Pattern>& awaited, roce::Duration duration) {
    target_.Settle();
    const roce::Time deadline = target_.Now() + duration;
    while (const std::optional<Arrival> arrival = target_.Receive(deadline)) {
      if (++frames_ > kMaxFrames) return Saw(StrCat("more than ", kMaxFrames, " packets"));
      outcome_.exchange.push_back({outcome_.line, arrival->time - start_, true, arrival->frame});
      const absl::StatusOr<Observation> packet = Observe(arrival->frame, connection_);
      if (!packet.ok()) return packet.status();
      if (packet->name.empty()) continue;
      has_notified_ |= packet->name == "CNP";
      Record(*packet);
      for (const Pattern& pattern : awaited) {
        if (pattern.Matches(*packet)) return Accept(*packet, pattern, arrival->time);
      }
      if (!IsFree(*packet, awaited)) return Saw(packet->ToString());
    }
    return absl::DeadlineExceededError("");
  }

  // An ACK timer may run for four times its nominal time.
  roce::Duration Patience() const {
    const uint32_t timeout = connection_.setup.timeout;
    return timing_.patience +
           (timeout != 0 ? 4 * roce::TimeoutFromExponent(timeout) : roce::Duration());
  }

  Status ExpectPacket(const std::vector<Pattern>& awaited) {
    const Status status = Listen(awaited, Patience() + microseconds(awaited[0].Get("after")));
    if (absl::IsDeadlineExceeded(status) && awaited[0].name == "CNP" && !has_notified_ &&
        !timing_.demands_cnps) {
      return absl::UnimplementedError("the device sends no CNP, which it need not");
    }
    return absl::IsDeadlineExceeded(status) ? Saw("no such packet") : status;
  }

  Status ExpectSilence(roce::Duration duration) {
    const Status status = Listen({}, duration);
    return absl::IsDeadlineExceeded(status) ? OkStatus() : status;
  }

  // Repeats `attempt` until it says that it is done, and once more when patience has run out.
  void Poll(const std::function<bool()>& attempt) {
    target_.Settle();
    const roce::Time deadline = target_.Now() + Patience();
    for (bool late = false; !attempt() && !late; late = target_.Now() >= deadline) {
      target_.Sleep(std::min(kPollInterval, timing_.quiet));
    }
  }

  // Only the id and the status of a failed request are defined.
  Observation Completion() {
    const Completed& done = reply_.completed;
    Observation seen{"completion", {{"id", done.id}, {"status", done.status}}};
    const auto add = [&](bool defined, const char* field, uint64_t value) {
      if (defined && done.status == 0) seen.fields.emplace_back(field, value);
    };
    const bool with_immediate = (done.flags & roce::kHasImmediate) != 0;
    const bool received = done.opcode >= kReceiveWork;
    const bool datagram = received && connection_.setup.kind == kUdQp;
    add(true, "opcode", done.opcode);
    add(true, "length", done.length);
    add(received, "with_imm", with_immediate);
    add(received && with_immediate, "imm", done.immediate);
    add(received && (connection_.setup.needs & kNeedsWindows) != 0, "invalidated",
        (done.flags & roce::kHasInvalidated) != 0 &&
            done.immediate == connection_.opened.rkeys[kWindow]);
    add(datagram, "grh", (done.flags & roce::kHasGrh) != 0);
    add(datagram, "from_peer", done.source_qp == connection_.setup.peer_qp);
    Record(seen);
    return seen;
  }

  Status ExpectCompletion(const Pattern& pattern) {
    Status status;
    Poll([&] {
      status = Call({.command = Command::kPollCompletion});
      return !status.ok() || reply_.found != 0;
    });
    if (!status.ok()) return status;
    if (reply_.found == 0) return Saw("no completion");
    const Observation seen = Completion();
    return pattern.Matches(seen) ? OkStatus() : Saw(seen.ToString());
  }

  Status ExpectNoCompletion(roce::Duration duration) {
    target_.Settle();
    target_.Sleep(duration);
    const Status status = Call({.command = Command::kPollCompletion});
    if (absl::IsUnimplemented(status)) return OkStatus();  // It has no completions at all.
    return status.ok() && reply_.found != 0 ? Saw(Completion().ToString()) : status;
  }

  // Waits for an event or a state, and passes others over.
  Status ExpectValue(Command command, const Pattern& pattern) {
    Status status;
    Observation seen{"no " + pattern.name};
    Poll([&] {
      status = Call({.command = command});
      if (reply_.found != 0) seen = {pattern.name, {{pattern.name, reply_.value}}};
      return !status.ok() || pattern.Matches(seen);
    });
    if (!status.ok()) return status;
    Record(seen);
    return pattern.Matches(seen) ? OkStatus() : Saw(seen.ToString());
  }

  // A NIC may acknowledge a write before its host can see the data.
  Status ExpectMemory(const Step& step) {
    const Pattern& pattern = step.patterns.front();
    const auto injects_later = [&step](const Step& other) {
      return other.action == Action::kInject && other.line > step.line;
    };
    if (connection_.opened.psn != kAsAsked && std::ranges::any_of(script_.steps, injects_later)) {
      return absl::UnimplementedError("a read would take a PSN that the case needs");
    }
    absl::StatusOr<Data> found;
    Poll([&] {
      found = Access(Command::kRead, pattern);
      return !found.ok() || *found == *pattern.data;
    });
    if (!found.ok() || *found == *pattern.data) return found.status();
    return Saw(StrCat("memory offset=", pattern.Get("offset"), " data=", DescribeData(*found)));
  }

  void Record(const Observation& seen) { outcome_.trace.push_back("seen " + seen.ToString()); }

  const Case& script_;
  Target& target_;
  const Timing& timing_;
  Outcome outcome_;
  Connection& connection_ = outcome_.connection;
  const roce::Time start_ = target_.Now();
  Reply reply_;
  uint64_t posted_ = 0;
  size_t frames_ = 0;
  roce::Time last_stimulus_;
  int64_t acknowledged_ = -1;     // The last PSN that an expected response covered.
  int64_t highest_request_ = -1;  // The highest PSN of an expected request.
  Observation last_read_;
  std::vector<const Pattern*> allowed_;
  bool allows_retransmissions_ = false;
  bool has_notified_ = false;
  std::set<std::string> expected_messages_;
};

}  // namespace

Outcome RunCase(const Case& script, Target& target, const Timing& timing) {
  return CaseRun(script, target, timing).Finish();
}

}  // namespace uroce::conform

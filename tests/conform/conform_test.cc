#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <functional>

#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"
#include "tools/conform/needs.h"
#include "tools/conform/protocol_text.h"
#include "tools/conform/runner.h"

namespace uroce::conform {
namespace {

using roce::Message;
using testing::HasSubstr;
using testing::IsEmpty;
using Packets = std::vector<roce::Packet>;

// How a device differs from ours. A packet hook gets one packet, and may change, drop or add some.
struct Quirk {
  std::function<void(Packets&)> inbound = [](Packets&) {};
  std::function<void(Packets&)> outbound = [](Packets&) {};
  std::function<void(Request&)> request = [](Request&) {};
  std::function<void(Reply&)> reply = [](Reply&) {};
  bool ignores_icrc = false;
  bool sends_bad_icrc = false;
};

// The real transport, behind a quirk.
class QuirkyTarget : public Target {
 public:
  explicit QuirkyTarget(Quirk quirk) : quirk_(std::move(quirk)) {}

  roce::Envelope envelope() const override { return real_->envelope(); }
  uint32_t NewPeerQp() override { return real_->NewPeerQp(); }
  void Settle() override { real_->Settle(); }
  roce::Time Now() override { return real_->Now(); }
  void Sleep(roce::Duration duration) override { real_->Sleep(duration); }

  Reply Call(const Request& request, roce::MutableBytes data) override {
    Request changed = request;
    quirk_.request(changed);
    Reply reply = real_->Call(changed, data);
    quirk_.reply(reply);
    return reply;
  }

  void Inject(roce::Bytes frame) override {
    Packets packets(1);
    if (ParseFrame(frame, packets[0]) != roce::ParseResult::kOk ||
        (!HasValidIcrc(packets[0]) && !quirk_.ignores_icrc)) {
      return real_->Inject(frame);
    }
    quirk_.inbound(packets);
    for (const roce::Packet& p : packets) real_->Inject(BuildFrame(p.envelope, p, p.payload));
  }

  std::optional<Arrival> Receive(roce::Time deadline) override {
    while (waiting_.empty()) {
      std::optional<Arrival> arrival = real_->Receive(deadline);
      if (!arrival) return std::nullopt;
      Packets packets(1);
      ParseFrame(arrival->frame, packets[0]);
      if (packets[0].opcode == roce::kCnpOpcode) return arrival;  // Building it would lose BECN.
      quirk_.outbound(packets);
      for (const roce::Packet& p : packets) {
        waiting_.push_back({BuildFrame(p.envelope, p, p.payload), arrival->time});
        if (quirk_.sends_bad_icrc) waiting_.back().frame.back() ^= 1;
      }
    }
    Arrival first = std::move(waiting_.front());
    waiting_.pop_front();
    return first;
  }

 private:
  Quirk quirk_;
  std::unique_ptr<Target> real_ = MakeLocalTarget();
  std::deque<Arrival> waiting_;
};

const std::vector<Case>& ShippedCases() {
  static const std::vector<Case> cases =
      LoadScripts({UROCE_SOURCE_DIR "/tools/conform/cases"}).value();
  return cases;
}

std::vector<std::string> FailuresWith(const Quirk& quirk) {
  std::vector<std::string> names;
  for (const Case& entry : ShippedCases()) {
    QuirkyTarget target(quirk);
    const Outcome outcome = RunCase(entry, target, {.patience = std::chrono::milliseconds(300)});
    if (outcome.result != Outcome::Result::kPassed) names.push_back(entry.name);
  }
  return names;
}

bool Is(const roce::Packet& packet, roce::AckKind kind) {
  return packet.info().message == Message::kAcknowledge && roce::AckKindOf(packet.syndrome) == kind;
}
bool IsAck(const roce::Packet& packet) { return Is(packet, roce::AckKind::kAck); }
bool IsSequenceNak(const roce::Packet& packet) {
  return Is(packet, roce::AckKind::kNak) && (packet.syndrome & 0x1F) == 0;
}

TEST(ConformTest, OurTransportPassesEveryCase) {
  EXPECT_GE(ShippedCases().size(), 60);
  EXPECT_THAT(FailuresWith({}), IsEmpty());
}

TEST(ConformTest, WhatTheSpecificationLeavesFreeFailsNoCase) {
  const std::pair<const char*, Quirk> legal_variations[] = {
      {"credits",
       {.outbound =
            [](Packets& p) {
              if (IsAck(p[0])) p[0].syndrome = 5;
            }}},
      {"no AckReq", {.outbound = [](Packets& p) { p[0].ack_request = false; }}},
      {"limited P_Key", {.outbound = [](Packets& p) { p[0].partition_key = 0x7FFF; }}},
      {"an ACK for every packet", {.inbound = [](Packets& p) { p[0].ack_request = true; }}},
      {"ACKs twice", {.outbound = [](Packets& p) { p.resize(IsAck(p[0]) ? 2 : 1, p[0]); }}},
      {"an earlier ACK first",
       {.outbound =
            [](Packets& p) {
              if (!IsAck(p[0]) && !IsSequenceNak(p[0])) return;
              p.push_back(p[0]);
              p[0].psn = p[0].psn.Previous();
              p[0].syndrome = 0;
            }}},
      {"congestion notices",
       {.outbound =
            [](Packets& p) {
              p.push_back(p[0]);
              p[0].opcode = roce::kCnpOpcode;
            }}},
  };
  for (const auto& [name, quirk] : legal_variations)
    EXPECT_THAT(FailuresWith(quirk), IsEmpty()) << name;
}

struct Defect {
  const char* name;
  const char* caught_by;
  const char* innocent;
  Quirk quirk;
};

std::vector<Defect> ResponderDefects() {
  return {
      {"checks no ICRC", "responder.drop-bad-icrc", "responder.send-only", {.ignores_icrc = true}},
      {"sends a bad ICRC", "responder.send-only", "ud.receive", {.sends_bad_icrc = true}},
      {"checks no P_Key",
       "responder.drop-bad-pkey",
       "responder.limited-pkey",
       {.inbound = [](Packets& p) { p[0].partition_key = 0xFFFF; }}},
      {"checks no Q_Key",
       "ud.bad-qkey",
       "ud.receive",
       {.inbound = [](Packets& p) { p[0].queue_key = QpSetup().queue_key; }}},
      {"rounds an atomic's address",
       "responder.atomic-misaligned",
       "responder.fetch-add",
       {.inbound =
            [](Packets& p) { p[0].address &= p[0].info().Has(roce::kAtomicEth) ? ~7 : ~0; }}},
      {"compares 32 bits",
       "responder.compare-swap-equal",
       "responder.fetch-add",
       {.inbound = [](Packets& p) { p[0].compare &= UINT32_MAX; }}},
      {"counts no messages",
       "responder.send-only",
       "responder.read-only",
       {.outbound = [](Packets& p) { p[0].msn = 0; }}},
      {"NAKs the wrong PSN",
       "responder.gap-nak",
       "responder.write-stale-key",
       {.outbound = [](Packets& p) { p[0].psn = p[0].psn + (IsSequenceNak(p[0]) ? 1 : 0); }}},
      {"NAKs a gap twice",
       "responder.gap-nak-once",
       "responder.write-only",
       {.outbound = [](Packets& p) { p.resize(IsSequenceNak(p[0]) ? 2 : 1, p[0]); }}},
      {"sends no NAK",
       "responder.write-stale-key",
       "responder.rnr-send",
       {.outbound = [](Packets& p) { p.resize(Is(p[0], roce::AckKind::kNak) ? 0 : 1); }}},
      {"ACKs ahead",
       "responder.write-only",
       "responder.read-only",
       {.outbound = [](Packets& p) { p[0].psn = p[0].psn + (IsAck(p[0]) ? 1 : 0); }}},
      {"ignores min_rnr_timer",
       "responder.rnr-send",
       "responder.rnr-write-immediate",
       {.request = [](Request& r) { r.setup.min_rnr_timer = 0; }}},
      {"ignores the QP's access flags",
       "responder.write-disabled",
       "responder.write-without-right",
       {.request = [](Request& r) { r.setup.access = QpSetup().access; }}},
      {"accepts any domain",
       "responder.write-foreign-key",
       "responder.write-stale-key",
       {.reply = [](Reply& r) { r.opened.rkeys[kForeign] = r.opened.rkeys[kAll]; }}},
      {"swaps immediate data",
       "responder.send-immediate",
       "responder.send-only",
       {.reply =
            [](Reply& r) { r.completed.immediate = __builtin_bswap32(r.completed.immediate); }}},
      {"counts padding",
       "responder.send-padding",
       "responder.send-only",
       {.reply = [](Reply& r) { r.completed.length = (r.completed.length + 3) & ~3U; }}},
      {"writes to the wrong place",
       "responder.write-only",
       "responder.send-only",
       {.inbound = [](Packets& p) { p[0].address += 8; }}},
      {"raises no event",
       "responder.access-error-event",
       "responder.write-without-right",
       {.request =
            [](Request& r) {
              if (r.command == Command::kPollEvent) r.command = Command::kPollCompletion;
            }}},
  };
}

std::vector<Defect> RequesterDefects() {
  return {
      {"ignores sequence NAKs",
       "requester.sequence-nak",
       "requester.timeout",
       {.inbound = [](Packets& p) { p.resize(IsSequenceNak(p[0]) ? 0 : 1); }}},
      {"ignores the RNR timer",
       "requester.rnr-wait",
       "requester.rnr-retry-exceeded",
       {.inbound =
            [](Packets& p) {
              if (Is(p[0], roce::AckKind::kRnrNak)) --p[0].syndrome;
            }}},
      {"takes an ACK for more",
       "requester.coalesced-ack",
       "requester.read-only",
       {.inbound = [](Packets& p) { p[0].psn = p[0].psn + (IsAck(p[0]) ? 1 : 0); }}},
      {"times out early",
       "requester.timeout",
       "requester.retry-exceeded",
       {.request = [](Request& r) { r.setup.timeout -= r.setup.timeout > 0 ? 1 : 0; }}},
      {"retries too often",
       "requester.retry-exceeded",
       "requester.timeout",
       {.request = [](Request& r) { r.setup.retry_count = 3; }}},
      {"limits rnr_retry 7",
       "requester.rnr-retry-for-ever",
       "requester.rnr-retry-exceeded",
       {.request = [](Request& r) { r.setup.rnr_retry = std::min(r.setup.rnr_retry, 6U); }}},
      {"ignores max_rd_atomic",
       "requester.read-depth",
       "requester.fence",
       {.request = [](Request& r) { r.setup.read_depth = 16; }}},
      {"ignores fences",
       "requester.fence",
       "requester.read-depth",
       {.request = [](Request& r) { r.work.flags &= ~1U; }}},
      {"signals everything",
       "requester.unsignaled",
       "requester.send-only",
       {.request = [](Request& r) { r.work.flags |= 2U; }}},
      {"solicits everything",
       "requester.send-solicited",
       "requester.write-only",
       {.outbound = [](Packets& p) { p[0].solicited = true; }}},
      {"swaps the operands",
       "requester.compare-swap",
       "requester.read-only",
       {.outbound = [](Packets& p) { std::swap(p[0].compare, p[0].swap_or_add); }}},
      {"sends to another QP",
       "requester.send-only",
       "ud.receive",
       {.outbound = [](Packets& p) { ++p[0].destination_qp; }}},
  };
}

std::vector<Defect> FurtherDefects() {
  return {
      {"never arms its SRQ",
       "srq.limit",
       "srq.rnr",
       {.request = [](Request& r) { r.value = r.command == Command::kArm ? 0 : r.value; }}},
      {"names no SRQ",
       "xrc.send",
       "xrc.receive",
       {.outbound = [](Packets& p) { p[0].xrc_srq = 0; }}},
      {"binds the whole region",
       "window.access",
       "window.rights",
       {.request = [](Request& r) { r.work.length *= r.work.opcode == 8 ? 100 : 1; }}},
      {"binds with all rights",
       "window.rights",
       "window.access",
       {.request = [](Request& r) { r.work.access = QpSetup().access; }}},
      {"flushes another way",
       "flush.request",
       "flush.response",
       {.outbound = [](Packets& p) { p[0].flush = 2; }}},
      {"ACKs an atomic write",
       "atomic-write.response",
       "atomic-write.request",
       {.outbound =
            [](Packets& p) {
              if (p[0].info().message == Message::kReadResponse) ++p[0].opcode;
            }}},
      {"has a wrong Q_Key for the CM",
       "cm.accept",
       "responder.send-only",
       {.outbound = [](Packets& p) { p[0].queue_key = 0; }}},
  };
}

TEST(ConformTest, EachSeededDefectFailsItsCaseAndSparesOthers) {
  for (const std::vector<Defect>& defects :
       {ResponderDefects(), RequesterDefects(), FurtherDefects()}) {
    for (const Defect& defect : defects) {
      const auto result_of = [&defect](const std::string& name) {
        QuirkyTarget target(defect.quirk);
        const auto entry = std::ranges::find(ShippedCases(), name, &Case::name);
        return entry == ShippedCases().end() ? Outcome::Result::kError
                                             : RunCase(*entry, target, {}).result;
      };
      EXPECT_EQ(result_of(defect.caught_by), Outcome::Result::kFailed) << defect.name;
      EXPECT_EQ(result_of(defect.innocent), Outcome::Result::kPassed) << defect.name;
    }
  }
}

TEST(ConformTest, ADeviceThatLacksAFeatureSkipsTheCase) {
  QuirkyTarget target({.reply = [](Reply& r) { r = Refusal(EOPNOTSUPP, "no atomics"); }});
  const Outcome outcome = RunCase(ShippedCases()[0], target, {});
  EXPECT_EQ(outcome.result, Outcome::Result::kSkipped);
  EXPECT_THAT(outcome.observed, HasSubstr("no atomics"));
}

TEST(ConformTest, ACnpIsDemandedOnlyOfADeviceThatClaimsThem) {
  const Case& script = *std::ranges::find(ShippedCases(), "cnp.sent", &Case::name);
  QuirkyTarget target({.inbound = [](Packets& p) { p[0].envelope.traffic_class = 0; }});
  EXPECT_EQ(RunCase(script, target, {}).result, Outcome::Result::kSkipped);
  EXPECT_EQ(RunCase(script, target, {.demands_cnps = true}).result, Outcome::Result::kFailed);
}

// Our transport with one QP for all cases, as a device that has no agent.
TEST(ConformTest, AFixedQpPassesWhatAppliesWithItsMemoryCheckedByReads) {
  std::unique_ptr<Target> local = MakeLocalTarget();
  Opened opened = local->Call({.command = Command::kOpen, .setup = {.peer_qp = 7}}, {}).opened;
  opened.psn = 3;  // It has to find out the right one.
  const Device device{
      .supports = kNeedsWrite | kNeedsRead | kNeedsAtomic, .mtu = 256, .fixed = {{opened, 7}}};
  const std::unique_ptr<Target> target =
      WithFixedQp(std::move(local), device, std::chrono::seconds(1));
  size_t fully_checked = 0;
  for (const Case& entry : ShippedCases()) {
    if (!WhyUnfit(entry, device, false).empty()) continue;
    const Outcome outcome = RunCase(entry, *target, {});
    const bool fills_late = entry.name == "responder.duplicate-read";
    EXPECT_EQ(outcome.result, fills_late ? Outcome::Result::kSkipped : Outcome::Result::kPassed)
        << entry.name << ": " << outcome.observed;
    fully_checked += outcome.unchecked.empty() ? 1 : 0;
  }
  EXPECT_GE(fully_checked, 25);
}

TEST(ProtocolTest, AReplyMayLeaveOutWhatTheDeviceLacksButNothingMayBeWrong) {
  const Reply reply = ParseReply(Command::kOpen, "ok  rkey=0x10 qp=17 future=x rkey_foreign=9", {});
  EXPECT_EQ(reply.opened.regions, 1U << kAll | 1U << kForeign);
  EXPECT_EQ(reply.opened.rkeys[kAll], 16);
  EXPECT_EQ(ParseReply(Command::kPollEvent, "ok", {}).found, 0);
  EXPECT_EQ(ParseReply(Command::kOpen, "unsupported no UD", {}).reason, "no UD");
  std::array<uint8_t, 2> data{};
  for (const char* line : {"", "okay", "ok", "ok data=61", "ok data=61zz", "ok data=616161"}) {
    EXPECT_EQ(ParseReply(Command::kRead, line, data).error, EPROTO) << line;
  }
  for (const char* line : {"ok qp=17", "ok qp=-1 rkey=1", "ok qp=1 rkey=0x100000000"}) {
    EXPECT_EQ(ParseReply(Command::kOpen, line, {}).error, EPROTO) << line;
  }
}

TEST(ScriptTest, AnErrorNamesFileLineAndCause) {
  const std::pair<const char*, const char*> errors[] = {
      {"jump", "unknown statement 'jump'"},
      {"inject SEND", "'SEND' is no packet"},
      {"inject SEND_ONLY address=8", "no field 'address'"},
      {"inject SEND_ONLY psn = 1", "must be NAME=VALUE"},
      {"inject SEND_ONLY psn=1 psn=2", "psn is given twice"},
      {"inject SEND_ONLY psn=1..2", "takes one value"},
      {"inject SEND_ONLY psn=8388608", "from -8388608 to 8388607"},
      {"inject SEND_ONLY data=4097*a", "at most 4096 bytes"},
      {"inject SEND_ONLY data=abc", "data must be"},
      {"expect ACK psn=1..-1", "its lower end"},
      {"expect NAK code=late", "one of sequence, invalid_request"},
      {"expect", "needs more"},
      {"expect memory", "needs data="},
      {"fill offset=65535 data=2*a", "past the buffer"},
      {"wait 5", "such as 20ms"},
      {"wait 500ns", "in whole microseconds"},
      {"wait 0x3ds", "up to 60s"},
      {"wait 61s", "up to 60s"},
      {"or ACK", "must follow"},
      {"answer data=8*a", "after `expect READ_REQUEST`"},
      {"qp RC mtu=300", "one of 256, 512"},
      {"qp RC state=ERR", "use `modify`"},
      {"case other\nexpect silence", "needs a `rule`"},
  };
  for (const auto& [line, cause] : errors) {
    const std::string after = line[0] == 'q' || line[0] == 'o' ? "\n\n" : "\nexpect silence\n";
    const absl::Status status = ParseScript("f", "case a\nrule r" + after + line).status();
    EXPECT_THAT(std::string(status.message()), testing::StartsWith("f:4: ")) << line;
    EXPECT_THAT(std::string(status.message()), HasSubstr(cause)) << line;
  }
}

}  // namespace
}  // namespace uroce::conform

#include "tools/report/text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "roce/units.h"
#include "tools/check/formats.h"
#include "tools/report/junit.h"
#include "tools/report/terminal.h"

namespace uroce::check {
namespace {

using absl::StrAppend;
using absl::StrCat;
using report::Colour;
using report::Count;
using report::Paint;
using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kMaxConnectionsShown = 32;

struct Section {
  Class kind;
  const char* title;
  Colour colour;
  uint64_t shown_per_rule;
};

// The worst comes last, where a terminal leaves it in sight.
constexpr Section kSections[] = {{Class::kNotChecked, "Not checked", Colour::kBold, 3},
                                 {Class::kGap, "Gaps in the capture", Colour::kBold, 3},
                                 {Class::kEvent, "Network events", Colour::kYellow, 3},
                                 {Class::kViolation, "Violations", Colour::kRed, 10}};

std::string LatencyText(const Latency& latency) {
  return StrCat("mean ", roce::FormatDuration(latency.mean()), ", from ",
                roce::FormatDuration(latency.least), " to ", roce::FormatDuration(latency.most));
}

std::string OperationsText(const Traffic& traffic) {
  std::vector<std::string> parts;
  const auto add = [&parts](uint64_t count, const char* noun) {
    if (count > 0) parts.push_back(Count(count, noun));
  };
  add(traffic.sends, "send");
  add(traffic.writes, "write");
  add(traffic.reads, "read");
  add(traffic.atomics, "atomic");
  add(traffic.flushes, "flush request");
  return parts.empty() ? "no whole message" : absl::StrJoin(parts, ", ");
}

std::string TimeLostText(const Traffic& traffic) {
  std::vector<std::string> parts;
  const auto add = [&parts](Duration lost, const char* cause) {
    if (lost > Duration{}) parts.push_back(StrCat(roce::FormatDuration(lost), " to ", cause));
  };
  add(traffic.lost_to_loss, "loss");
  add(traffic.lost_to_timeout, "timeouts");
  add(traffic.lost_to_rnr, "RNR");
  add(traffic.lost_to_reordering, "reordering");
  return absl::StrJoin(parts, ", ");
}

std::string TrafficText(const End& end) {
  const Traffic& traffic = end.traffic;
  if (traffic.packets + traffic.responses == 0) return "";
  Rows rows = {{"operations", OperationsText(traffic)},
               {"packets", StrCat(Count(traffic.packets, "request"), " (", traffic.retransmitted,
                                  " retransmitted), ", Count(traffic.responses, "response"))},
               {"data", roce::FormatBytes(static_cast<double>(traffic.bytes))}};
  if (const double goodput = traffic.goodput_bits_per_second(); goodput > 0) {
    StrAppend(&rows.back()[1], " in ", roce::FormatDuration(traffic.end - traffic.start),
              ", goodput ", roce::FormatRate(goodput));
  }
  if (traffic.path_mtu != 0) rows.push_back({"path MTU", StrCat(traffic.path_mtu, " B")});
  if (traffic.ack_latency.count > 0)
    rows.push_back({"ACK latency", LatencyText(traffic.ack_latency)});
  if (traffic.nak_latency.count > 0)
    rows.push_back({"NAK latency", LatencyText(traffic.nak_latency)});
  if (std::string lost = TimeLostText(traffic); !lost.empty()) rows.push_back({"time lost", lost});
  return StrCat("  Requests of ", NameOf(end), "\n", report::Columns(rows, "    "));
}

std::string ConnectionsText(const Result& result) {
  constexpr const char* kPairings[] = {"not paired", "pairing ambiguous", "paired by timing alone",
                                       "paired by PSNs", "paired by CM"};
  std::string text;
  const size_t shown = std::min(result.connections.size(), kMaxConnectionsShown);
  for (size_t i = 0; i < shown; ++i) {
    const Connection& connection = result.connections[i];
    StrAppend(&text, "\n", Paint(Colour::kBold, StrCat("Connection ", i + 1)), ": ",
              NameOf(connection), " (", kPairings[static_cast<size_t>(connection.paired_by)], ")\n",
              TrafficText(connection.ends[0]), TrafficText(connection.ends[1]));
  }
  if (shown < result.connections.size()) {
    StrAppend(&text, "\n", result.connections.size() - shown, " more connections: see --json\n");
  }
  return text;
}

std::string PlaceText(const Finding& finding) {
  std::vector<std::string> parts;
  if (!finding.frames.empty()) parts.push_back(StrCat("frame ", finding.frames[0]));
  if (finding.connection) parts.push_back(StrCat("connection ", *finding.connection + 1));
  return absl::StrJoin(parts, ", ");
}

std::string SeenText(const Finding& finding) {
  return finding.frames.size() < 2 ? finding.seen
                                   : StrCat(finding.seen, " (see frame ", finding.frames[1], ")");
}

std::string SectionText(const Result& result, const Section& section) {
  Rows rows;
  std::array<uint64_t, kRuleCount> shown{};
  for (const Finding& finding : result.findings) {
    const RuleInfo& info = InfoOf(finding.rule);
    uint64_t& count = shown[IndexOf(finding.rule)];
    if (info.kind != section.kind || finding.allowed || count == section.shown_per_rule) continue;
    ++count;
    rows.push_back({Paint(section.colour, info.name), PlaceText(finding), SeenText(finding)});
    if (!finding.expected.empty()) rows.push_back({"", "", "expected " + finding.expected});
  }
  if (rows.empty()) return "";
  for (const RuleInfo& info : kRules) {
    const size_t i = IndexOf(info.rule);
    if (shown[i] == section.shown_per_rule && result.counts[i] > shown[i]) {
      rows.push_back({Paint(section.colour, info.name), "", StrCat(result.counts[i], " in all")});
    }
  }
  return StrCat("\n", Paint(Colour::kBold, section.title), "\n", report::Columns(rows, "  "));
}

std::string VerdictText(const Result& result) {
  std::string text = Paint(Colour::kGreen, "Conforms");
  if (result.stalls() > 0) text = Paint(Colour::kYellow, "Stalls");
  if (!result.conforms()) text = Paint(Colour::kRed, "Does not conform");
  if (result.extent.damaged) text = Paint(Colour::kRed, "Cannot be judged");
  StrAppend(
      &text, ": ",
      result.conforms() ? "no violation" : Count(result.Count(Class::kViolation), "violation"));
  if (result.stalls() > 0) StrAppend(&text, ", ", Count(result.stalls(), "stall"));
  StrAppend(&text, ", ", Count(result.Count(Class::kEvent), "network event"), ", ",
            Count(result.Count(Class::kGap), "gap"));
  if (result.Count(Class::kNotChecked) + result.undecoded_frames > 0)
    text += "; not all was checked";
  for (const RuleInfo& info : kRules) {
    const size_t i = IndexOf(info.rule);
    if (result.allowed[i] && result.counts[i] > 0) {
      StrAppend(&text, "; ", std::string(info.name), " allowed ", Count(result.counts[i], "time"));
    }
  }
  return StrCat(text, "; ", report::Printable(result.extent.Text()));
}

report::TestCase TestCaseOf(const Result& result, const RuleInfo& info) {
  using enum report::TestCase::Result;
  report::TestCase test{.name = std::string(info.name)};
  for (const Finding& finding : result.findings) {
    if (finding.rule != info.rule) continue;
    std::string line = StrCat(PlaceText(finding), ": ", SeenText(finding));
    if (!finding.expected.empty()) StrAppend(&line, "; expected ", finding.expected);
    if (test.message.empty()) test.message = line;
    StrAppend(&test.details, line, "\n");
    test.result = info.kind == Class::kViolation && !finding.allowed ? kFailed : kSkipped;
  }
  return test;
}

}  // namespace

std::string ToText(const Result& result) {
  const std::string roce = result.roce_frames > result.extent.frames
                               ? StrCat("with batches that hold ", result.roce_frames, " of")
                               : StrCat(result.roce_frames, " of them");
  std::string text =
      StrCat(report::Printable(result.file), ": ", Count(result.extent.frames, "frame"), ", ", roce,
             " RoCE v2\n", ConnectionsText(result));
  for (const Section& section : kSections) text += SectionText(result, section);
  return StrCat(text, "\n", VerdictText(result), "\n");
}

std::string ToJunit(const Result& result) {
  std::vector<report::TestCase> cases = {result.extent.AsTestCase()};
  for (const RuleInfo& info : kRules) {
    const bool limits = (info.kind == Class::kNotChecked || info.rule == Rule::kStall) &&
                        result.counts[IndexOf(info.rule)] > 0;
    if (info.kind == Class::kViolation || limits) cases.push_back(TestCaseOf(result, info));
  }
  return report::JunitXml("uroce check " + result.file, cases);
}

std::string ListRules() {
  Rows rows;
  for (const RuleInfo& info : kRules) {
    rows.push_back(
        {std::string(info.name), std::string(NameOf(info.kind)), std::string(info.meaning)});
  }
  return report::Columns(rows, "");
}

}  // namespace uroce::check

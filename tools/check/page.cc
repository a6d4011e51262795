#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "roce/units.h"
#include "tools/check/formats.h"
#include "tools/check/plot.h"
#include "tools/check/viewer.h"
#include "tools/html/head.h"
#include "tools/report/text.h"

namespace uroce::check {
namespace {

using absl::StrAppend;
using absl::StrCat;
using report::Count;
using report::EscapeMarkup;

constexpr size_t kMaxConnections = 256;

constexpr char kStyle[] = R"(<style>
svg .rail { stroke-width: 2 } svg .end { fill: var(--ink) }
.subject { color: var(--bad) } .related { color: var(--blue) }
svg :is(.subject, .related) path { stroke: currentColor; stroke-width: 1.5 }
svg :is(.subject, .related) text { fill: currentColor; font-weight: bold }
</style>
)";

constexpr char kLegend[] =
    "<span class='c0'>● request</span> <span class='c1'>□ sent again</span> "
    "<span class='c2'>+ response</span> <span class='c3'>× NAK</span> "
    "<span class='violation'>┊ violation</span>";

Class ClassOf(const Finding& finding) { return InfoOf(finding.rule).kind; }

std::string Verdict(const Result& result) {
  std::string verdict =
      StrCat("<b class='violation'>", Count(result.Count(Class::kViolation), "violation"), "</b>");
  if (result.conforms()) {
    verdict = result.stalls() == 0 ? StrCat("<b", result.extent.damaged ? "" : " class='conforms'",
                                            ">No violation</b>")
                                   : StrCat("<b class='event'>No violation, but ",
                                            Count(result.stalls(), "stall"), "</b>");
  }
  return StrCat("<p id='verdict'>",
                result.extent.damaged ? "<b class='violation'>Cannot be judged.</b> " : "", verdict,
                ", ", Count(result.Count(Class::kEvent), "network event"), " and ",
                Count(result.Count(Class::kGap), "gap"), " in ",
                Count(result.roce_frames, "RoCE v2 frame"), " on ",
                Count(result.connections.size(), "connection"), "; ",
                EscapeMarkup(result.extent.Text()), ".</p>");
}

std::string RuleTable(const Result& result) {
  std::string rows;
  for (const RuleInfo& rule : kRules) {
    const size_t index = IndexOf(rule.rule);
    if (result.counts[index] == 0) continue;
    const std::string kind(result.allowed[index] ? "allowed" : NameOf(rule.kind));
    StrAppend(&rows, "<tr><td><code>", EscapeMarkup(rule.name), "</code><td class='", kind, "'>",
              kind, "<td>", result.counts[index], "<td>", EscapeMarkup(rule.meaning));
  }
  if (rows.empty()) return {};
  return StrCat("<table><tr><th>Rule<th>Class<th>Count<th>Meaning", rows, "</table>");
}

std::string FindingBlock(const Result& result, const Finding& finding) {
  const bool violates = ClassOf(finding) == Class::kViolation && !finding.allowed;
  std::string block = StrCat(violates ? "<details open>" : "<details>", "<summary><code class='",
                             finding.allowed ? "dim" : std::string(NameOf(ClassOf(finding))), "'>",
                             EscapeMarkup(InfoOf(finding.rule).name), "</code> ");
  if (!finding.frames.empty()) {
    StrAppend(&block, "<span class='dim'>", finding.frames.size() == 1 ? "frame " : "frames ",
              absl::StrJoin(finding.frames, ", "), "</span> ");
  }
  StrAppend(&block, EscapeMarkup(finding.seen), "</summary>");
  if (!finding.expected.empty()) {
    StrAppend(&block, "<p><span class='dim'>Expected:</span> ", EscapeMarkup(finding.expected),
              "</p>");
  }
  if (finding.connection) {
    const Connection& connection = result.connections[*finding.connection];
    StrAppend(&block, "<p><a href='#connection-", *finding.connection, "'>",
              EscapeMarkup(NameOf(connection)), "</a> ");
    for (const Arrow& arrow : finding.ladder) {
      if (std::ranges::count(finding.ids, arrow.id) == 0) continue;
      block += ViewerButton(*finding.connection, SenderOfRequest(arrow), arrow.id,
                            StrCat("Go to frame ", LabelOf(arrow.id)));
    }
    block += "</p>";
    if (!finding.ladder.empty()) block += Ladder(finding, connection);
  }
  return block + "</details>\n";
}

std::string FindingSection(const Result& result, Class kind, const char* title) {
  std::string blocks;
  for (const Finding& finding : result.findings) {
    if (ClassOf(finding) == kind) blocks += FindingBlock(result, finding);
  }
  if (blocks.empty()) return {};
  for (const RuleInfo& rule : kRules) {
    if (rule.kind != kind || result.counts[IndexOf(rule.rule)] <= kMaxFindingsPerRule) continue;
    StrAppend(&blocks, "<p class='dim'>Only the first ", kMaxFindingsPerRule, " of <code>",
              EscapeMarkup(rule.name), "</code> are listed.</p>");
  }
  return StrCat("<h2>", title, "</h2>", blocks);
}

std::string Operations(const Traffic& traffic) {
  const std::pair<uint64_t, const char*> counts[] = {{traffic.sends, "send"},
                                                     {traffic.writes, "write"},
                                                     {traffic.reads, "read"},
                                                     {traffic.atomics, "atomic"},
                                                     {traffic.flushes, "flush request"}};
  std::vector<std::string> parts;
  for (const auto& [count, noun] : counts) {
    if (count > 0) parts.push_back(Count(count, noun));
  }
  return absl::StrJoin(parts, ", ");
}

std::string TrafficTable(const Connection& connection) {
  const auto mean = [](const Latency& latency) {
    return latency.count == 0 ? "–" : roce::FormatDuration(latency.mean());
  };
  std::string table =
      "<table><tr><th>From<th>Operations<th>Bytes<th>Goodput<th>Mean ACK<th>Mean NAK"
      "<th>Lost to loss, timeouts, RNR, reordering";
  for (const End& end : connection.ends) {
    const Traffic& traffic = end.traffic;
    if (traffic.packets == 0) continue;
    absl::StrAppendFormat(
        &table, "<tr><td>%s<td>%s<td>%d<td>%.3g Gb/s<td>%s<td>%s<td>%s, %s, %s, %s",
        EscapeMarkup(NameOf(end)), Operations(traffic), traffic.bytes,
        traffic.goodput_bits_per_second() / 1e9, mean(traffic.ack_latency),
        mean(traffic.nak_latency), roce::FormatDuration(traffic.lost_to_loss),
        roce::FormatDuration(traffic.lost_to_timeout), roce::FormatDuration(traffic.lost_to_rnr),
        roce::FormatDuration(traffic.lost_to_reordering));
  }
  return table + "</table>";
}

std::string ConnectionBlock(const Result& result, size_t index) {
  const Connection& connection = result.connections[index];
  std::vector<const Finding*> violations;
  for (const Finding& finding : result.findings) {
    if (finding.connection == index && ClassOf(finding) == Class::kViolation && !finding.allowed) {
      violations.push_back(&finding);
    }
  }
  std::string block = StrCat("<h3 id='connection-", index, "'>", EscapeMarkup(NameOf(connection)),
                             "</h3>", TrafficTable(connection));
  for (const End& end : connection.ends) {
    const std::string plot = PsnPlot(end, violations);
    if (plot.empty()) continue;
    StrAppend(&block, plot, ViewerButton(index, &end - connection.ends.data(), 0, "Zoom"));
  }
  return block;
}

}  // namespace

std::string ToHtml(const Result& result) {
  const std::string file = EscapeMarkup(result.file);
  const std::string head = absl::StrReplaceAll(
      html::kHead, {{"default-src 'none';", "default-src 'none'; script-src 'unsafe-inline';"}});
  std::string page = StrCat(head, kStyle, "<title>uroce check: ", file, "</title><h1>", file,
                            "</h1>", Verdict(result), RuleTable(result),
                            FindingSection(result, Class::kViolation, "Violations"));
  for (const std::string& warning : result.warnings) {
    StrAppend(&page, "<p class='event'>Warning: ", EscapeMarkup(warning), "</p>");
  }
  if (!result.connections.empty()) page += "<h2>Connections</h2>";
  for (size_t i = 0; i < std::min(result.connections.size(), kMaxConnections); ++i) {
    page += ConnectionBlock(result, i);
  }
  if (result.connections.size() > kMaxConnections) {
    StrAppend(&page, "<p class='dim'>Only the first ", kMaxConnections,
              " are shown; <code>--json</code> has them all.</p>");
  }
  return StrCat(page, FindingSection(result, Class::kEvent, "Network events"),
                FindingSection(result, Class::kGap, "Gaps in the capture"),
                FindingSection(result, Class::kNotChecked, "Not checked"), Viewer(result, kLegend),
                "</html>\n");
}

}  // namespace uroce::check

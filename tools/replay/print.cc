#include "tools/replay/print.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/check/result.h"
#include "tools/report/junit.h"
#include "tools/report/terminal.h"
#include "tools/report/text.h"

namespace uroce::replay {
namespace {

using absl::StrAppend;
using absl::StrCat;
using report::Colour;
using report::Paint;
using Names = std::vector<std::string>;
using Json = nlohmann::ordered_json;

constexpr size_t kLineWidth = 100;

const Names kMayDiffer = {"timing", "ACK coalescing", "AckReq",    "credits",
                          "MigReq", "P_Key",          "solicited", "Ethernet, IP and UDP fields"};

std::string ServiceName(const Conversation& conversation) {
  return std::string(check::NameOf(conversation.service));
}

std::string NameOf(const Conversation& c) {
  return StrCat(ServiceName(c), " ", c.envelope.source.ToString(), " QP ",
                c.requester_qp ? StrCat(*c.requester_qp) : "?", " -> ",
                c.envelope.destination.ToString(), " QP ", c.responder_qp);
}

constexpr char kNothingToReplay[] = "the capture holds no request that can be replayed";

bool WasCompared(const Result& result) {
  return result.difference || result.requests_compared + result.responses_compared > 0;
}

const char* VerdictOf(const Result& result) {
  return result.difference ? "differs" : WasCompared(result) ? "conforms" : "not compared";
}

Names NotesOf(const Result& result) {
  const Conversation& c = result.conversation;
  Names notes = c.notes;
  if (c.reliable() && c.response_count == 0) {
    notes.emplace_back("no responses are surely paired with it, so only our requester is replayed");
  }
  const uint64_t left =
      c.request_count + c.response_count - result.requests_compared - result.responses_compared;
  if (left > 0 && !result.difference) {
    notes.push_back(StrCat(report::Count(left, "frame"),
                           " not compared: beside a gap in the capture, after a fatal NAK, or "
                           "with a cause that a capture can't show"));
  }
  return notes;
}

Names Union(const std::vector<Result>& results, std::set<std::string_view> Result::*member) {
  std::set<std::string_view> all;
  for (const Result& result : results) all.insert((result.*member).begin(), (result.*member).end());
  return {all.begin(), all.end()};
}

const Result* FirstDiffering(const std::vector<Result>& results) {
  const Result* first = nullptr;
  for (const Result& result : results) {
    if (!result.difference) continue;
    if (first == nullptr || result.difference->frame < first->difference->frame) first = &result;
  }
  return first;
}

std::string Headline(const Difference& difference) {
  return StrCat("frame ", difference.frame, ": ", difference.summary);
}

std::string SideBySide(const Difference& difference, bool painted) {
  std::vector<Names> rows = {{"", "recorded", "our " + difference.role}};
  for (const Field& field : difference.fields) {
    Names& row = rows.emplace_back(Names{field.name, field.recorded, field.ours});
    if (field.differs) row.push_back(painted ? Paint(Colour::kRed, "<- differs") : "<- differs");
  }
  return report::Columns(rows, "  ");
}

std::string Paragraph(const std::string& label, const Names& names) {
  std::string text;
  std::string line = label;
  for (const std::string& name : names) {
    if (line.size() + name.size() + 2 > kLineWidth) text += std::exchange(line, " ") + "\n";
    StrAppend(&line, " ", name, &name == &names.back() ? "." : ",");
  }
  return StrCat(text, line, "\n");
}

std::string Table(const std::vector<Result>& results) {
  std::vector<Names> rows = {
      {"requester -> responder", "paired by", "MTU", "requests", "responses", "verdict"}};
  for (const Result& result : results) {
    const Conversation& c = result.conversation;
    const Colour colour = WasCompared(result) ? Colour::kGreen : Colour::kYellow;
    rows.push_back({NameOf(c), c.paired_by, StrCat(c.mtu, " (", c.mtu_from, ")"),
                    StrCat(result.requests_compared, " of ", c.request_count),
                    StrCat(result.responses_compared, " of ", c.response_count),
                    result.difference
                        ? Paint(Colour::kRed, StrCat("differs at frame ", result.difference->frame))
                        : Paint(colour, VerdictOf(result))});
  }
  return report::Columns(rows, "  ");
}

Json JsonOf(const Difference& difference) {
  Json fields = Json::array();
  for (const Field& field : difference.fields) {
    fields.push_back({{"name", field.name},
                      {"recorded", field.recorded},
                      {"ours", field.ours},
                      {"differs", field.differs}});
  }
  return {{"frame", difference.frame},
          {"role", difference.role},
          {"summary", difference.summary},
          {"fields", fields}};
}

Json JsonOf(const Result& result) {
  const Conversation& c = result.conversation;
  return {{"service", ServiceName(c)},
          {"requester",
           {{"host", c.envelope.source.ToString()},
            {"qp", c.requester_qp ? Json(*c.requester_qp) : Json()}}},
          {"responder", {{"host", c.envelope.destination.ToString()}, {"qp", c.responder_qp}}},
          {"paired_by", c.paired_by},
          {"mtu", c.mtu},
          {"mtu_from", c.mtu_from},
          {"requests", c.request_count},
          {"requests_compared", result.requests_compared},
          {"responses", c.response_count},
          {"responses_compared", result.responses_compared},
          {"verdict", VerdictOf(result)},
          {"difference", result.difference ? JsonOf(*result.difference) : Json()},
          {"notes", NotesOf(result)}};
}

}  // namespace

std::string AsText(const Recording& recording, const std::vector<Result>& results) {
  std::string text =
      StrCat(report::Printable(recording.name), ": ",
             report::Count(recording.frames, "RoCE v2 frame"), "\n\n", Table(results), "\n");
  text += Paragraph("Compared:", Union(results, &Result::compared));
  text += Paragraph("Assumed from the recording:", Union(results, &Result::assumed));
  text += Paragraph("Free to differ:", kMayDiffer);
  const std::string label = Paint(Colour::kYellow, "Note:");
  for (const std::string& warning : recording.warnings) StrAppend(&text, label, " ", warning, "\n");
  for (const Result& result : results) {
    for (const std::string& note : NotesOf(result)) {
      StrAppend(&text, label, " ", NameOf(result.conversation), ": ", note, "\n");
    }
  }
  const Result* first = FirstDiffering(results);
  const std::string extent = report::Printable(recording.extent.Text());
  if (first != nullptr) {
    StrAppend(&text, "\n", Paint(Colour::kRed, "Differs"), " at ", Headline(*first->difference),
              "\n\n", SideBySide(*first->difference, true));
  }
  std::string verdict = Paint(first != nullptr ? Colour::kRed : Colour::kGreen,
                              first != nullptr ? "Differs:" : "Conforms:");
  if (recording.extent.damaged) verdict = Paint(Colour::kRed, "Cannot be judged:");
  uint64_t compared = 0;
  for (const Result& result : results)
    compared += result.requests_compared + result.responses_compared;
  if (std::ranges::none_of(results, WasCompared)) {
    if (!recording.extent.damaged) verdict = Paint(Colour::kYellow, "Not compared:");
    return StrCat(text, "\n", verdict, " ", kNothingToReplay, "; ", extent, "\n");
  }
  return StrCat(
      text, "\n", verdict, first != nullptr ? " our engine does not send" : " our engine sends",
      " what was recorded, with ", report::Count(compared, "frame"), " compared; ", extent, "\n");
}

std::string AsJson(const Recording& recording, const std::vector<Result>& results) {
  const Result* first = FirstDiffering(results);
  const bool compared = std::ranges::any_of(results, WasCompared);
  Json conversations = Json::array();
  for (const Result& result : results) conversations.push_back(JsonOf(result));
  Json json = {{"file", report::Printable(recording.name)},
               {"verdict", first != nullptr ? "differs"
                           : compared       ? "conforms"
                                            : "not compared"},
               {"frames", recording.frames},
               {"first_difference", first != nullptr ? JsonOf(*first->difference) : Json()},
               {"compared", Union(results, &Result::compared)},
               {"assumed", Union(results, &Result::assumed)},
               {"free", kMayDiffer},
               {"warnings", recording.warnings},
               {"conversations", conversations}};
  recording.extent.AddTo(json);
  return json.dump(2) + "\n";
}

std::string AsJunit(const Recording& recording, const std::vector<Result>& results) {
  std::vector<report::TestCase> cases;
  for (const Result& result : results) {
    report::TestCase& test = cases.emplace_back();
    test.name = NameOf(result.conversation);
    test.details = absl::StrJoin(NotesOf(result), "\n");
    if (result.difference) {
      test.result = report::TestCase::Result::kFailed;
      test.message = Headline(*result.difference);
      test.details = SideBySide(*result.difference, false);
    } else if (!WasCompared(result)) {
      test.result = report::TestCase::Result::kSkipped;
      test.message = VerdictOf(result);
    }
  }
  if (results.empty()) {
    cases.push_back({"replay", report::TestCase::Result::kSkipped, kNothingToReplay});
  }
  cases.push_back(recording.extent.AsTestCase());
  return report::JunitXml("uroce replay " + recording.name, cases);
}

}  // namespace uroce::replay

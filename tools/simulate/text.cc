#include "tools/simulate/text.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tools/report/terminal.h"
#include "tools/report/text.h"
#include "tools/simulate/summary.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;
using absl::StrAppend;
using absl::StrCat;
using report::Colour;
using report::Paint;
using report::Printable;
using enum Unit;
using Row = std::vector<std::string>;

constexpr size_t kTextFlowRows = 8;
constexpr size_t kTextLinkRows = 5;

std::string Render(Table table) {
  if (table.rows.size() < 2) return "";
  for (Row& row : table.rows) {
    for (std::string& cell : row) {
      std::ranges::replace(cell, '\n', ' ');
      cell = Printable(cell);
      if (&row == table.rows.data()) cell = Paint(Colour::kDim, cell);
    }
    if (row[0] == "met") row[0] = Paint(Colour::kGreen, row[0]);
    if (row[0] == "MISSED") row[0] = Paint(Colour::kRed, row[0]);
  }
  return StrCat("\n", report::Columns(table.rows, "", table.text_columns),
                table.footnote.empty() ? "" : Paint(Colour::kDim, table.footnote) + "\n");
}

std::string FabricLine(const Outcome& outcome) {
  const auto count = [&outcome](const char* metric) {
    return static_cast<size_t>(outcome[metric]);
  };
  Row causes;
  for (const char* cause : {"buffer", "headroom", "oversize", "fault"}) {
    const double drops = outcome[StrCat(cause, "_drops")];
    if (drops > 0) causes.push_back(StrCat(Format(drops, kCount), " ", cause));
  }
  return StrCat("\n", Counted(count("drops"), "drop", "drops"),
                causes.empty() ? "" : StrCat(" (", absl::StrJoin(causes, ", "), ")"), ", ",
                Counted(count("retransmitted_packets"), "packet", "packets"), " sent again, ",
                Counted(count("pauses"), "pause", "pauses"), ", ",
                Counted(count("ecn_marks"), "ECN mark", "ECN marks"), "; peak queue ",
                Format(outcome["max_queue"], kBytes), "\n");
}

}  // namespace

std::string ToText(const Study& study, Outcomes outcomes) {
  std::string text =
      StrCat(Paint(Colour::kBold, Printable(study.name)), study.description.empty() ? "" : ": ",
             Printable(study.description), "\n", Printable(Extent(study, outcomes)), "\n");
  if (outcomes.size() == 1) {
    const fabric::Result& result = outcomes[0].result;
    text += Render(WorkloadTable(result));
    if (result.flows.size() > result.workloads.size() && result.flows.size() <= kTextFlowRows) {
      text += Render(FlowTable(result, kTextFlowRows));
    }
    StrAppend(&text, Render(LinkTable(result, kTextLinkRows)), FabricLine(outcomes[0]));
  } else {
    text += Render(SweepTable(study, outcomes));
  }
  if (const Row warnings = Warnings(outcomes); !warnings.empty()) {
    StrAppend(&text, "\n", Paint(Colour::kYellow, Printable(absl::StrJoin(warnings, "\n"))), "\n");
  }
  if (CountChecks(outcomes) > 0) {
    StrAppend(&text, Render(CheckTable(study, outcomes)), "\n",
              Paint(CountMissed(outcomes) == 0 ? Colour::kGreen : Colour::kRed, Verdict(outcomes)),
              "\n");
  }
  return text;
}

}  // namespace uroce::simulate

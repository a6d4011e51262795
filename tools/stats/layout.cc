#include "tools/stats/layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tools/report/terminal.h"

namespace uroce::stats {
namespace {

constexpr size_t kGap = 2;

// A width of 0 leaves the column out.
std::vector<size_t> FitColumns(const std::vector<Column>& columns, const std::vector<Row>& rows,
                               size_t room) {
  // So much of the notes is worth more than the columns of this rank and above.
  constexpr size_t kNotesWorthKeeping = 24;
  constexpr int kRankBelowNotes = 6;
  std::vector<size_t> widths;
  for (size_t i = 0; i < columns.size(); ++i) {
    widths.push_back(columns[i].least_width);
    for (const Row& row : rows) widths[i] = std::max(widths[i], row[i].text.size());
  }
  const size_t notes = std::exchange(widths.back(), 0);
  const bool has_notes = std::any_of(rows.begin() + 1, rows.end(),
                                     [](const Row& row) { return !row.back().text.empty(); });
  while (true) {
    size_t used = 0;
    size_t worst = 0;
    for (size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] == 0) continue;
      used += widths[i] + (used > 0 ? kGap : 0);
      if (columns[i].rank >= columns[worst].rank) worst = i;
    }
    const bool keep_notes = has_notes && columns[worst].rank >= kRankBelowNotes;
    if (worst == 0 ||
        used + (keep_notes ? kGap + std::min(notes, kNotesWorthKeeping) : 0) <= room) {
      const bool worthwhile = has_notes && used + kGap + std::min<size_t>(notes, 10) <= room;
      widths.back() = worthwhile ? notes : 0;
      return widths;
    }
    widths[worst] = 0;
  }
}

std::string LineOf(const std::vector<Column>& columns, const std::vector<size_t>& widths,
                   const Row& row, size_t room) {
  std::string line;
  size_t used = 0;
  for (size_t i = 0; i < columns.size() && used < room; ++i) {
    if (widths[i] == 0) continue;
    const std::string padding(widths[i] - row[i].text.size(), ' ');
    std::string text =
        absl::StrCat(std::string(used > 0 ? kGap : 0, ' '),
                     columns[i].side == Column::Side::kRight ? padding : "", row[i].text,
                     columns[i].side == Column::Side::kLeft ? padding : "");
    text.resize(std::min(text.size(), room - used));
    used += text.size();
    line += row[i].alarming ? report::Paint(report::Colour::kYellow, text) : text;
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line;
}

}  // namespace

Lines LayOut(const std::vector<Column>& columns, std::vector<Row> rows, size_t room) {
  Row heading;
  for (const Column& column : columns) heading.push_back({column.title});
  rows.insert(rows.begin(), std::move(heading));
  const std::vector<size_t> widths = FitColumns(columns, rows, room);
  Lines lines;
  for (const Row& row : rows) lines.push_back(LineOf(columns, widths, row, room));
  lines.front() = report::Paint(report::Colour::kBold, lines.front());
  return lines;
}

}  // namespace uroce::stats

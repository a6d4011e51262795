#include "tools/check/plot.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "roce/units.h"
#include "tools/html/chart.h"
#include "tools/report/text.h"

namespace uroce::check {
namespace {

using absl::StrAppendFormat;
using report::EscapeMarkup;

constexpr double kWidth = 900;

double NanosecondsOf(roce::Duration time) { return static_cast<double>(time.count()); }

// Three digits would not tell neighbouring ticks and arrows apart.
std::string TimeLabel(roce::Duration time) { return roce::FormatDuration(time, 5); }

}  // namespace

std::string PsnPlot(const End& end, std::span<const Finding* const> violations) {
  using Shape = html::Marks::Shape;
  std::vector<html::Marks> marks = {{"response", 2, Shape::kPlus},
                                    {"request", 0, Shape::kDot},
                                    {"sent again", 1, Shape::kSquare},
                                    {"NAK", 3, Shape::kCross}};
  constexpr Sample::Kind kKinds[] = {Sample::Kind::kResponse, Sample::Kind::kRequest,
                                     Sample::Kind::kRetransmission, Sample::Kind::kNak};
  for (const Sample& sample : end.traffic.samples) {
    marks[std::ranges::find(kKinds, sample.kind) - kKinds].points.push_back(
        {NanosecondsOf(sample.time), static_cast<double>(sample.psn)});
  }
  std::vector<html::Moment> moments;
  for (const Finding* finding : violations) {
    moments.push_back({std::string(InfoOf(finding->rule).name), NanosecondsOf(finding->time)});
  }
  const auto time = [](double value) { return TimeLabel(roce::Duration(std::llround(value))); };
  const auto offset = [](double value) { return absl::StrFormat("%+.0f", value); };
  return html::MarkChart(
      {"Requests of " + NameOf(end),
       absl::StrFormat("PSN, counted from %d, over time%s", end.traffic.first_psn,
                       moments.empty() ? "" : ". A dashed line is a violation.")},
      {.format = time, .tight = true}, {.format = offset, .tight = true}, marks, moments);
}

std::string Ladder(const Finding& finding, const Connection& connection) {
  constexpr double kLeft = 150;
  constexpr double kRight = kWidth - 10;
  constexpr double kRow = 28;
  const double height = kRow * static_cast<double>(finding.ladder.size() + 1) + 6;
  std::string svg = absl::StrFormat(
      "<svg class='ladder' viewBox='0 0 %.0f %.0f' role='img' aria-label='Packets around the "
      "finding'><text x='0' y='14'>frame</text><text x='%.0f' y='14' text-anchor='end'>time</text>"
      "<text class='end' x='%.0f' y='14'>%s</text>"
      "<text class='end' x='%.0f' y='14' text-anchor='end'>%s</text>"
      "<path class='rail' d='M%.0f 20V%.0fM%.0f 20V%.0f'/>",
      kWidth, height, kLeft - 12, kLeft, EscapeMarkup(NameOf(connection.ends[0])), kRight,
      EscapeMarkup(NameOf(connection.ends[1])), kLeft, height, kRight, height);
  double y = kRow - 4;
  for (const Arrow& arrow : finding.ladder) {
    y += kRow;
    const auto named = std::find(finding.ids.begin(), finding.ids.end(), arrow.id);
    const char* style = named == finding.ids.end()     ? "other"
                        : named == finding.ids.begin() ? "subject"
                                                       : "related";
    const double back = arrow.from_a ? -9 : 9;
    StrAppendFormat(&svg,
                    "<g class='%s'><text x='0' y='%.0f'>%s</text>"
                    "<text x='%.0f' y='%.0f' text-anchor='end'>%s</text>"
                    "<path d='M%.0f %.0fH%.0fm%.0f -4l%.0f 4l%.0f 4'/>"
                    "<text x='%.0f' y='%.0f' text-anchor='%s'>%s</text></g>",
                    style, y, LabelOf(arrow.id), kLeft - 12, y, TimeLabel(arrow.time),
                    arrow.from_a ? kLeft : kRight, y, arrow.from_a ? kRight : kLeft, back, -back,
                    back, arrow.from_a ? kLeft + 10 : kRight - 10, y - 6,
                    arrow.from_a ? "start" : "end",
                    EscapeMarkup(Describe(arrow.headers, arrow.payload_bytes)));
  }
  return svg + "</svg>";
}

}  // namespace uroce::check

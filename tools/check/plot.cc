#include "tools/check/plot.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "roce/units.h"
#include "tools/html/axis.h"
#include "tools/report/text.h"

namespace uroce::check {
namespace {

using absl::StrAppendFormat;
using html::Axis;
using report::EscapeMarkup;

constexpr double kWidth = 900;
constexpr double kPlotHeight = 250;

double NanosecondsOf(roce::Duration time) { return static_cast<double>(time.count()); }

// Three digits would not tell neighbouring ticks and arrows apart.
std::string TimeLabel(roce::Duration time) { return roce::FormatDuration(time, 5); }

void DrawAxes(const Axis& x, const Axis& y, std::string& svg) {
  for (const double tick : y.Ticks()) {
    StrAppendFormat(&svg,
                    "<path class='grid' d='M%.0f %.1fH%.0f'/>"
                    "<text x='%.0f' y='%.1f' text-anchor='end'>%+.0f</text>",
                    x.from - 8, y(tick), x.to + 8, x.from - 14, y(tick) + 4, tick);
  }
  for (const double tick : x.Ticks()) {
    StrAppendFormat(&svg,
                    "<path class='grid' d='M%.1f %.0fV%.0f'/>"
                    "<text x='%.1f' y='%.0f' text-anchor='middle'>%s</text>",
                    x(tick), y.to - 8, y.from + 8, x(tick), y.from + 24,
                    TimeLabel(roce::Duration(std::llround(tick))));
  }
}

// One path for each kind keeps the page small. Shapes differ too, for those who can't tell colours.
void DrawSamples(std::span<const Sample> samples, const Axis& x, const Axis& y, std::string& svg) {
  constexpr struct {
    Sample::Kind kind;
    const char* style;
    const char* shape;
  } kLooks[] = {{Sample::Kind::kResponse, "response", "m-3 0h6m-3 -3v6"},
                {Sample::Kind::kRequest, "request", "h0"},
                {Sample::Kind::kRetransmission, "again", "m-2.5 -2.5h5v5h-5z"},
                {Sample::Kind::kNak, "nak", "m-4 -4l8 8m0 -8l-8 8"}};
  for (const auto& look : kLooks) {
    StrAppendFormat(&svg, "<path class='%s' d='", look.style);
    for (const Sample& sample : samples) {
      if (sample.kind != look.kind) continue;
      StrAppendFormat(&svg, "M%.1f %.1f%s", x(NanosecondsOf(sample.time)),
                      y(static_cast<double>(sample.psn)), look.shape);
    }
    svg += "'/>";
  }
}

}  // namespace

std::string PsnPlot(const Traffic& traffic, std::span<const Finding* const> marks) {
  if (traffic.samples.empty()) return {};
  Axis x{INFINITY, -INFINITY, 80, kWidth - 40};
  Axis y{INFINITY, -INFINITY, kPlotHeight - 36, 14};
  const auto widen = [](Axis& axis, double value) {
    axis.least = std::min(axis.least, value);
    axis.most = std::max(axis.most, value);
  };
  for (const Sample& sample : traffic.samples) {
    widen(x, NanosecondsOf(sample.time));
    widen(y, static_cast<double>(sample.psn));
  }
  for (const Finding* finding : marks) widen(x, NanosecondsOf(finding->time));

  std::string svg = absl::StrFormat(
      "<svg class='plot' viewBox='0 0 %.0f %.0f' role='img' aria-label='PSN over time'>", kWidth,
      kPlotHeight);
  DrawAxes(x, y, svg);
  for (const Finding* finding : marks) {
    const double time = NanosecondsOf(finding->time);
    StrAppendFormat(&svg, "<path class='mark' d='M%.1f %.0fV%.0f'><title>%s</title></path>",
                    x(time), y.to - 8, y.from + 8, EscapeMarkup(InfoOf(finding->rule).name));
  }
  DrawSamples(traffic.samples, x, y, svg);
  return svg + "</svg>";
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
    const auto named = std::find(finding.frames.begin(), finding.frames.end(), arrow.frame);
    const char* style = named == finding.frames.end()     ? "other"
                        : named == finding.frames.begin() ? "subject"
                                                          : "related";
    const double back = arrow.from_a ? -9 : 9;
    StrAppendFormat(&svg,
                    "<g class='%s'><text x='0' y='%.0f'>%d</text>"
                    "<text x='%.0f' y='%.0f' text-anchor='end'>%s</text>"
                    "<path d='M%.0f %.0fH%.0fm%.0f -4l%.0f 4l%.0f 4'/>"
                    "<text x='%.0f' y='%.0f' text-anchor='%s'>%s</text></g>",
                    style, y, arrow.frame, kLeft - 12, y, TimeLabel(arrow.time),
                    arrow.from_a ? kLeft : kRight, y, arrow.from_a ? kRight : kLeft, back, -back,
                    back, arrow.from_a ? kLeft + 10 : kRight - 10, y - 6,
                    arrow.from_a ? "start" : "end",
                    EscapeMarkup(Describe(arrow.headers, arrow.payload_bytes)));
  }
  return svg + "</svg>";
}

}  // namespace uroce::check

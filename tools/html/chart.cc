#include "tools/html/chart.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tools/html/axis.h"
#include "tools/report/text.h"

namespace uroce::html {

namespace {

using absl::StrAppend;
using absl::StrAppendFormat;
using absl::StrCat;
using report::EscapeMarkup;

constexpr double kChartWidth = 500;
constexpr double kChartHeight = 210;
constexpr double kLetterWidth = 6.6;
constexpr size_t kMaxNameLetters = 36;

std::vector<size_t> LetterStarts(const std::string& text) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xC0) != 0x80) starts.push_back(i);
  }
  return starts;
}

// An axis that is wide enough for some values, with its ticks.
class Ruler {
 public:
  // `parts` is about how many steps it has. With `to_tick` it ends at one.
  Ruler(const Scale& scale, double least, double most, Axis pixels, double parts, bool to_tick)
      : scale_(scale), axis_(pixels) {
    if (scale.logarithmic) {
      axis_.least = std::floor(Warp(least));
      axis_.most = std::max(Warp(most) + 0.03, axis_.least + 1);
      for (const double power : axis_.Ticks(parts + 2)) ticks_.push_back(std::pow(10, power));
      return;
    }
    axis_.finest = scale.finest;
    if (scale.tight) {
      axis_.least = least;
      axis_.most = most;
      ticks_ = axis_.Ticks(parts);
      return;
    }
    axis_.most = scale.most > 0 ? scale.most : std::max(most, scale.finest);
    const double step = axis_.Step(parts);
    // A line may pass the last tick by a little, and rounding must not lose that tick.
    if (to_tick) axis_.most = std::max(axis_.most, std::ceil(axis_.most / step - 0.1) * step);
    for (double n = 0; n * step <= axis_.most * 1.0001; ++n) ticks_.push_back(n * step);
  }

  double operator()(double value) const { return axis_(Warp(value)); }
  const Axis& axis() const { return axis_; }
  const std::vector<double>& ticks() const { return ticks_; }
  std::string Label(double value) const { return EscapeMarkup(scale_.format(value)); }

 private:
  double Warp(double value) const {
    return scale_.logarithmic ? std::log10(std::max(value, scale_.finest)) : value;
  }

  const Scale& scale_;
  Axis axis_;
  std::vector<double> ticks_;
};

std::string Opening(const Caption& caption, double height, double width = kChartWidth) {
  return absl::StrFormat(
      "<figure class='chart'><figcaption><b>%1$s</b> %2$s</figcaption>"
      "<svg class='plot' viewBox='0 0 %3$.0f %4$.0f' role='img' aria-label='%1$s'>",
      EscapeMarkup(caption.title), EscapeMarkup(caption.remark), width, height);
}

// The smallest box around some points.
struct Bounds {
  void Add(const std::vector<Point>& points) {
    for (const Point& point : points) {
      least = {std::min(least.x, point.x), std::min(least.y, point.y)};
      most = {std::max(most.x, point.x), std::max(most.y, point.y)};
    }
  }
  bool empty() const { return std::isinf(least.x); }

  Point least = {INFINITY, INFINITY};
  Point most = {-INFINITY, -INFINITY};
};

std::string Grid(const Ruler& x, const Ruler& y) {
  std::string svg;
  for (const double tick : y.ticks()) {
    StrAppendFormat(&svg,
                    "<path class='grid' d='M%.0f %.1fH%.0f'/>"
                    "<text x='%.0f' y='%.0f' text-anchor='end'>%s</text>",
                    x.axis().from, y(tick), x.axis().to, x.axis().from - 6, y(tick) + 4,
                    y.Label(tick));
  }
  for (const double tick : x.ticks()) {
    StrAppendFormat(&svg,
                    "<path class='grid' d='M%.1f %.0fV%.0f'/>"
                    "<text x='%.0f' y='%.0f' text-anchor='middle'>%s</text>",
                    x(tick), y.axis().to, y.axis().from + 4, x(tick), y.axis().from + 17,
                    x.Label(tick));
  }
  return svg;
}

// Relative steps in tenths of a pixel, with level stretches joined, keep the page small.
std::string PathOf(const Line& line, const Ruler& x, const Ruler& y) {
  const auto snap = [&](const Point& point) {
    return Point{std::round(10 * x(point.x)), std::round(10 * y(point.y))};
  };
  Point last = snap(line.points[0]);
  std::string path = StrCat("M", last.x / 10, " ", last.y / 10, "l0 0");
  for (size_t i = 1; i < line.points.size(); ++i) {
    const Point next = snap(line.points[i]);
    if (next.y == last.y && i + 1 < line.points.size() && snap(line.points[i + 1]).y == last.y) {
      continue;
    }
    StrAppend(&path, " ", (next.x - last.x) / 10, " ", (next.y - last.y) / 10);
    last = next;
  }
  return path;
}

std::string ColourOf(size_t index) { return index < kColours ? StrCat("c", index) : "rest"; }

std::string Legend(const std::vector<Line>& lines) {
  std::string legend;
  for (size_t i = 0; i < std::min(lines.size(), kColours); ++i) {
    if (lines[i].name.empty() || lines[i].points.empty()) continue;
    StrAppend(&legend, "<span><i class='", ColourOf(i), "'></i>",
              EscapeMarkup(Shortened(lines[i].name, 2 * kMaxNameLetters)), "</span>");
  }
  if (lines.size() > kColours) {
    StrAppend(&legend, "<span><i class='rest'></i>", lines.size() - kColours, " more</span>");
  }
  return StrCat("<div class='legend'>", legend, "</div>");
}

}  // namespace

std::string Shortened(const std::string& text, size_t most) {
  const std::vector<size_t> starts = LetterStarts(text);
  if (starts.size() <= most) return text;
  return StrCat(text.substr(0, starts[(most - 1) / 2]), "…",
                text.substr(starts[starts.size() - most / 2]));
}

std::string LineChart(const Caption& caption, const Scale& x, const Scale& y,
                      const std::vector<Line>& lines) {
  Bounds box;
  for (const Line& line : lines) box.Add(line.points);
  if (box.empty()) return "";
  const Ruler across(x, box.least.x, box.most.x, {0, 0, 62, kChartWidth - 22}, 6, false);
  const Ruler up(y, box.least.y, box.most.y, {0, 0, kChartHeight - 24, 8}, 5, true);
  std::string svg = Opening(caption, kChartHeight) + Grid(across, up);
  for (size_t i = lines.size(); i-- > 0;) {  // The first ends on top.
    const Line& line = lines[i];
    if (line.points.empty()) continue;
    const std::string path = PathOf(line, across, up);
    if (lines.size() == 1) {
      StrAppendFormat(&svg, "<path class='area c0' d='%sV%.0fH%.1fz'/>", path, up.axis().from,
                      across(line.points[0].x));
    }
    StrAppend(&svg, "<path class='line ", ColourOf(i), "' d='", path, "'><title>",
              EscapeMarkup(line.name), "</title></path>");
  }
  return StrCat(svg, "</svg>", Legend(lines), "</figure>\n");
}

std::string MarkChart(const Caption& caption, const Scale& x, const Scale& y,
                      const std::vector<Marks>& marks, const std::vector<Moment>& moments) {
  constexpr double kWidth = 2 * kChartWidth;
  constexpr double kHeight = 250;
  constexpr std::pair<const char*, const char*> kShapes[] = {{"●", "h0"},
                                                             {"□", "m-2.5 -2.5h5v5h-5z"},
                                                             {"+", "m-3 0h6m-3 -3v6"},
                                                             {"×", "m-4 -4l8 8m0 -8l-8 8"}};
  Bounds box;
  for (const Marks& kind : marks) box.Add(kind.points);
  if (box.empty()) return "";
  for (const Moment& moment : moments) box.Add({{moment.x, box.least.y}});
  const Ruler across(x, box.least.x, box.most.x, {0, 0, 72, kWidth - 40}, 6, false);
  const Ruler up(y, box.least.y, box.most.y, {0, 0, kHeight - 28, 10}, 6, false);
  std::string svg = Opening(caption, kHeight, kWidth) + Grid(across, up);
  std::string legend;
  for (const Moment& moment : moments) {
    StrAppendFormat(&svg, "<path class='mark' d='M%.1f 0V%.0f'><title>%s</title></path>",
                    across(moment.x), up.axis().from + 4, EscapeMarkup(moment.name));
  }
  // One path for each kind keeps the page small.
  for (const Marks& kind : marks) {
    const auto [sign, shape] = kShapes[static_cast<size_t>(kind.shape)];
    StrAppend(&svg, "<path class='marks ", kind.shape == Marks::Shape::kDot ? "dots " : "",
              ColourOf(kind.colour), "' d='");
    for (const Point& point : kind.points) {
      StrAppendFormat(&svg, "M%.1f %.1f%s", across(point.x), up(point.y), shape);
    }
    svg += "'/>";
    StrAppend(&legend, "<span><b class='", ColourOf(kind.colour), "'>", sign, "</b> ",
              EscapeMarkup(kind.name), "</span>");
  }
  return StrCat(svg, "</svg><div class='legend'>", legend, "</div></figure>\n");
}

std::string Tiles(const std::vector<Tile>& tiles) {
  std::string row;
  for (const Tile& tile : tiles) {
    StrAppend(&row, "<div>", EscapeMarkup(tile.name), "<b>", EscapeMarkup(tile.value),
              "</b></div>");
  }
  return StrCat("<div class='tiles'>", row, "</div>");
}

std::string BarChart(const Caption& caption, const Scale& scale, const std::vector<Bar>& bars) {
  const double row = bars.size() > 2 * kColours ? 14 : 22;
  size_t letters = 0;
  double most = 0;
  for (const Bar& bar : bars) {
    letters = std::clamp(LetterStarts(bar.name).size(), letters, kMaxNameLetters);
    most = std::fmax(most, bar.most);
  }
  const double left = kLetterWidth * static_cast<double>(letters) + 10;
  const Ruler across(scale, 0, most, {0, 0, left, kChartWidth - 70}, 1, false);
  std::string svg = Opening(caption, row * static_cast<double>(bars.size()) + 4);
  for (size_t i = 0; i < bars.size(); ++i) {
    const Bar& bar = bars[i];
    const double middle = row * (static_cast<double>(i) + 0.5);
    StrAppendFormat(&svg, "<text x='%.0f' y='%.0f' text-anchor='end'>%s<title>%s</title></text>",
                    left - 8, middle + 4, EscapeMarkup(Shortened(bar.name, kMaxNameLetters)),
                    EscapeMarkup(bar.name));
    if (std::isnan(bar.value)) continue;
    StrAppendFormat(&svg,
                    "<rect class='%s' x='%.0f' y='%.0f' width='%.1f' height='%.0f' rx='1.5'/>"
                    "<text class='value' x='%.0f' y='%.0f'>%s</text>",
                    ColourOf(bars.size() <= kColours ? i : 0), left, middle - row / 2 + 3,
                    std::max(across(bar.value) - left, 1.0), row - 6, across(bar.most) + 6,
                    middle + 4, across.Label(bar.value));
    if (bar.most > bar.least) {
      StrAppendFormat(&svg, "<path class='whisker' d='M%.1f %.0fv6m0 -3H%.1fm0 -3v6'/>",
                      across(bar.least), middle - 3, across(bar.most));
    }
  }
  return svg + "</svg></figure>\n";
}

}  // namespace uroce::html

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

// Charts as SVG in a <figure>. They escape all text, and need the style of kHead.
namespace uroce::html {

inline constexpr size_t kColours = 8;

struct Scale {
  std::function<std::string(double)> format;
  double finest = 1;  // Ticks are no closer.
  double most = 0;    // If it is above 0, the axis ends here.
  bool logarithmic = false;
  bool tight = false;  // It starts at the least value. A plain axis otherwise starts at 0.
};

struct Point {
  double x = 0;
  double y = 0;
};

struct Line {
  std::string name;
  std::vector<Point> points;
};

struct Caption {
  std::string title;
  std::string remark;
};

// Lines past kColours are grey, and have no entry in the legend. Empty if there is no point.
std::string LineChart(const Caption& caption, const Scale& x, const Scale& y,
                      const std::vector<Line>& lines);

// Points that all have one shape, so that they can be told apart without their colour.
struct Marks {
  enum class Shape : uint8_t { kDot, kSquare, kPlus, kCross };

  std::string name;
  size_t colour = 0;
  Shape shape = Shape::kDot;
  std::vector<Point> points;
};

// A dashed line across a chart.
struct Moment {
  std::string name;
  double x = 0;
};

// As wide as the page. Empty if there is no point.
std::string MarkChart(const Caption& caption, const Scale& x, const Scale& y,
                      const std::vector<Marks>& marks, const std::vector<Moment>& moments);

struct Bar {
  std::string name;
  double value = 0;  // NaN if there is none.
  double least = 0;  // This and the next are the ends of a whisker.
  double most = 0;
};

// The bars take the colours of a line chart's lines, if there are few enough.
std::string BarChart(const Caption& caption, const Scale& scale, const std::vector<Bar>& bars);

struct Tile {
  std::string name;
  std::string value;
};

// A row of a page's main figures.
std::string Tiles(const std::vector<Tile>& tiles);

// `text`, with its middle left out if it has more than `most` characters.
std::string Shortened(const std::string& text, size_t most);

}  // namespace uroce::html

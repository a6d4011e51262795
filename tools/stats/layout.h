#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Fits a table into the width of a terminal.
namespace uroce::stats {

using Lines = std::vector<std::string>;

struct Cell {
  std::string text;       // In ASCII, so that a byte is a column.
  bool alarming = false;  // It shows trouble that is going on.
};
using Row = std::vector<Cell>;

struct Column {
  enum class Side : bool { kLeft, kRight };

  const char* title;
  int rank;  // The highest goes first when room is short.
  Side side = Side::kRight;
  size_t least_width = 0;  // Keeps the columns still while their figures change.
};
// The heading and a line for each row. The last column holds notes, and takes the room left over.
Lines LayOut(const std::vector<Column>& columns, std::vector<Row> rows, size_t room);

}  // namespace uroce::stats

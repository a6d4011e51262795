#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace uroce::report {

// `text` as valid UTF-8 with no control character but newline and tab, so that it is safe on a
// terminal and in JSON. Each byte that had to go is written as \xNN.
std::string Printable(std::string_view text);

// Printable(text) for XML or HTML, in an element or in a quoted attribute.
std::string EscapeMarkup(std::string_view text);

// `text` as one word of a POSIX shell, and several as a command.
std::string ShellWord(const std::string& text);
std::string ShellLine(const std::vector<std::string>& words);

// Such as "1 frame" and "2 frames".
std::string Count(uint64_t count, std::string_view noun);

// Lines of columns, two spaces apart: the first `left` aligned to the left, and the rest to the
// right. Colour in a cell takes no room.
std::string Columns(const std::vector<std::vector<std::string>>& rows, std::string_view indent,
                    size_t left = SIZE_MAX);

}  // namespace uroce::report

#include "tools/report/text.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace uroce::report {
namespace {

bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

// The bytes of the printable UTF-8 character that starts `text`, or 0 if there is none.
size_t PrintablePrefix(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return (lead >= ' ' && lead != 0x7F) || lead == '\n' || lead == '\t' ? 1 : 0;
  if (lead < 0xC0 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i >= text.size() || !IsContinuation(text[i])) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0xA0, 0x800, 0x10000};  // Below: controls and overlong forms.
  const bool barred = (code >= 0xD800 && code <= 0xDFFF) || code == 0xFFFE || code == 0xFFFF;
  return code >= kLeast[length - 2] && code <= 0x10FFFF && !barred ? length : 0;
}

size_t Width(std::string_view cell) {
  size_t width = 0;
  bool in_colour_code = false;
  for (const char c : cell) {
    if (c == '\x1B') in_colour_code = true;
    if (!in_colour_code && !IsContinuation(c)) ++width;
    if (c == 'm') in_colour_code = false;
  }
  return width;
}

}  // namespace

std::string Printable(std::string_view text) {
  constexpr char kDigits[] = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    const size_t length = PrintablePrefix(text);
    result += text.substr(0, length);
    if (length == 0) result += {'\\', 'x', kDigits[text[0] >> 4 & 0xF], kDigits[text[0] & 0xF]};
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string EscapeMarkup(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
  std::string result;
  for (const char c : Printable(text)) {
    const size_t index = kSpecial.find(c);
    result += index == std::string_view::npos ? std::string_view(&c, 1) : kEntities[index];
  }
  return result;
}

std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::strchr("_-+=.,/:%@", c) != nullptr;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

std::string ShellLine(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words)
    absl::StrAppend(&line, line.empty() ? "" : " ", ShellWord(word));
  return line;
}

std::string Count(uint64_t count, std::string_view noun) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

std::string Columns(const std::vector<std::vector<std::string>>& rows, std::string_view indent,
                    size_t left) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - Width(row[i]), ' ');
      line.append(i < left ? row[i] + padding : padding + row[i]).append("  ");
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

}  // namespace uroce::report

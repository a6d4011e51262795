#include "roce/text.h"

#include <algorithm>

namespace uroce::text {

void Piece::Print(long number) {
  view_ = {digits_, std::to_chars(digits_, std::end(digits_), number).ptr};
}

void Piece::Print(unsigned long number) {
  view_ = {digits_, std::to_chars(digits_, std::end(digits_), number).ptr};
}

void Piece::Print(double number) {
  view_ = {digits_,
           std::to_chars(digits_, std::end(digits_), number, std::chars_format::general, 6).ptr};
}

void AppendViews(std::string& text, std::initializer_list<std::string_view> views) {
  for (const std::string_view view : views) text += view;
}

std::string Hex(uint64_t number, size_t digits) {
  char buffer[16];
  const std::string text(buffer, std::to_chars(buffer, std::end(buffer), number, 16).ptr);
  return std::string(digits - std::min(digits, text.size()), '0') + text;
}

std::string Lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string Replace(std::string_view text, std::string_view old_part, std::string_view new_part) {
  std::string replaced;
  for (size_t at = 0; (at = text.find(old_part)) != std::string_view::npos;) {
    StrAppend(&replaced, text.substr(0, at), new_part);
    text.remove_prefix(at + old_part.size());
  }
  return replaced.append(text);
}

std::vector<std::string> Split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts(1);
  for (const char letter : text) {
    if (separators.find(letter) == std::string_view::npos) {
      parts.back() += letter;
    } else {
      parts.emplace_back();
    }
  }
  return parts;
}

std::pair<std::string, std::string> Cut(std::string_view text, char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return {std::string(text), ""};
  return {std::string(text.substr(0, at)), std::string(text.substr(at + 1))};
}

}  // namespace uroce::text

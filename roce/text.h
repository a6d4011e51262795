#pragma once

#include <charconv>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

// Strings for the code that applications load. It uses no Abseil, because applications bring their
// own, and the system's comes only as shared libraries or as archives that are unfit for one.
namespace uroce::text {

// An argument of StrCat(): a string, or a number in decimal.
class Piece {
 public:
  template <typename T>
  explicit Piece(const T& value) {
    static_assert(!std::is_same_v<T, char>, "a char may be a letter or a number");
    if constexpr (std::is_pointer_v<T>) {
      if (value != nullptr) view_ = value;
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      view_ = value;
    } else {
      Print(+value);
    }
  }
  Piece(const Piece&) = delete;

  std::string_view view() const { return view_; }

 private:
  void Print(int number) { Print(long{number}); }
  void Print(unsigned number) { Print(long{number}); }
  void Print(long number);
  void Print(unsigned long number);
  void Print(long long number) { Print(static_cast<long>(number)); }
  void Print(unsigned long long number) { Print(static_cast<unsigned long>(number)); }
  void Print(double number);

  std::string_view view_;
  char digits_[24];
};

void AppendViews(std::string& text, std::initializer_list<std::string_view> views);

void StrAppend(std::string* text, const auto&... pieces) {
  AppendViews(*text, {Piece(pieces).view()...});
}

std::string StrCat(const auto&... pieces) {
  std::string text;
  StrAppend(&text, pieces...);
  return text;
}

// In lower case, with no prefix, and with zeros before it up to `digits`.
std::string Hex(uint64_t number, size_t digits = 1);
template <std::integral Integer>
std::string Hex(Integer number) {
  return Hex(static_cast<std::make_unsigned_t<Integer>>(number), 1);
}
inline std::string Hex(const void* address) { return Hex(reinterpret_cast<uintptr_t>(address)); }

// These two know only ASCII, whatever the application's locale.
std::string Lower(std::string_view text);
std::string_view Trim(std::string_view text);

std::string Replace(std::string_view text, std::string_view old_part, std::string_view new_part);
// At each of the `separators`. Parts may be empty, and there is at least one.
std::vector<std::string> Split(std::string_view text, std::string_view separators);
// What comes before the first `separator`, and what follows it.
std::pair<std::string, std::string> Cut(std::string_view text, char separator);

// Whether the text is a number that fits. It may have a sign, and spaces around it.
template <typename Integer>
bool ParseInteger(std::string_view text, Integer* number, int base = 10) {
  text = Trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, *number, base);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace uroce::text

#include "roce/units.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <string>

#include "roce/text.h"

namespace uroce::roce {
namespace {

using text::StrCat;
using Spellings = std::initializer_list<std::string_view>;

// Converts to int64_t with room for sums.
constexpr double kMaxWhole = 1e18;
constexpr size_t kMaxQuotedBytes = 40;

struct Kind {
  const char* name;
  const char* cure;
};

constexpr Kind kNoUnits = {"a number", "give one such as 3 or 0.5"};
constexpr Kind kRateUnits = {"a rate", "give one such as 100G, 100 Gbps, 40 Mb/s or 1.5 GB/s"};
constexpr Kind kTimeUnits = {"a time", "give a number and ns, us, ms, s, min or h"};
constexpr Kind kSizeUnits = {"a size", "give one such as 1500, 4KiB, 200KB, 1MiB or 1GB"};
constexpr Kind kShareUnits = {"a share", "give one from 0 to 1, such as 1%, 0.01 or 1/256"};

struct Error {
  std::string text;

  template <typename T>
  operator Parsed<T>() const {  // NOLINT(google-explicit-constructor)
    return {.error = text};
  }
};

Error Refuse(std::string_view text, const Kind& kind, const std::string& cause) {
  return {StrCat("'", text.substr(0, kMaxQuotedBytes), "' is not ", kind.name,
                 cause.empty() ? "" : ", as ", cause, ": ", kind.cure)};
}

bool IsOneOf(std::string_view word, Spellings words) { return std::ranges::count(words, word) > 0; }

struct Quantity {
  double number = 0;
  std::string unit;
};

Parsed<Quantity> Split(std::string_view text, const Kind& kind) {
  // Word processors put no-break and thin spaces before a unit, and µ has two code points.
  std::string plain = text::Replace(text, "_", "");
  for (const char* space : {"\u00A0", "\u2009", "\u202F"}) plain = text::Replace(plain, space, " ");
  for (const char* micro : {"\u00B5", "\u03BC"}) plain = text::Replace(plain, micro, "u");
  plain = std::string(text::Trim(plain));
  if (plain.starts_with('-')) return Refuse(text, kind, "it is negative");
  if (plain.find(',') != std::string::npos) {
    return Refuse(text, kind, "a comma may mark decimals or thousands");
  }
  Quantity quantity;
  const char* end = plain.data() + plain.size();
  const auto [rest, error] = std::from_chars(plain.data(), end, quantity.number);
  if (error != std::errc() || !std::isfinite(quantity.number)) return Refuse(text, kind, "");
  quantity.unit.assign(rest, end);
  std::erase(quantity.unit, ' ');
  return {quantity};
}

// Takes K, M, G or T off the front of `unit`, and returns 1 to 4, or 0 if there is none.
int TakePrefix(std::string& unit) {
  const size_t index = std::string_view("kmgt").find(text::Lower(unit)[0]);
  if (index == std::string_view::npos) return 0;
  unit.erase(0, 1);
  return static_cast<int>(index) + 1;
}

Error UnknownUnit(std::string_view text, const Kind& kind) {
  return Refuse(text, kind, "its unit is unknown");
}

Parsed<int64_t> Whole(double value, std::string_view text, const Kind& kind) {
  if (value > kMaxWhole) return Refuse(text, kind, "it is too large");
  if (value > 0 && value < 0.5) return Refuse(text, kind, "it would round to 0");
  return {std::llround(value)};
}

// In the largest of `units` that fits. Each is 1000 times the one before.
std::string Scaled(double value, std::initializer_list<const char*> units, int digits = 3) {
  const char* const* unit = units.begin();
  for (; std::abs(value) >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  return FormatNumber(value, digits) + *unit;
}

}  // namespace

Parsed<double> ParseNumber(std::string_view text) {
  const Parsed<Quantity> quantity = Split(text, kNoUnits);
  if (!quantity.ok()) return Error{quantity.error};
  if (!quantity.value.unit.empty()) return Refuse(text, kNoUnits, "");
  return {quantity.value.number};
}

Parsed<double> ParseRate(std::string_view text) {
  Parsed<Quantity> quantity = Split(text, kRateUnits);
  if (!quantity.ok()) return Error{quantity.error};
  std::string& unit = quantity.value.unit;
  double rate = quantity.value.number * std::pow(1000, TakePrefix(unit));
  if (IsOneOf(unit, {"B", "BPS", "B/S"}))
    return Refuse(text, kRateUnits, "it may be bits or bytes");
  const std::string lower = text::Lower(unit);
  if (IsOneOf(unit, {"B/s", "Bps", "B/sec"}) || IsOneOf(lower, {"byte/s", "bytes/s"})) {
    rate *= 8;
  } else if (!IsOneOf(lower, {"", "b", "be", "bit", "bits", "bps", "b/s", "b/sec", "bit/s",
                              "bits/s", "bit/sec", "bits/sec"})) {
    return UnknownUnit(text, kRateUnits);
  }
  if (rate > kMaxWhole) return Refuse(text, kRateUnits, "it is too large");
  return {rate};
}

Parsed<Duration> ParseDuration(std::string_view text) {
  const Parsed<Quantity> quantity = Split(text, kTimeUnits);
  if (!quantity.ok()) return Error{quantity.error};
  const std::string unit = text::Lower(quantity.value.unit);
  if (unit.empty() && quantity.value.number != 0) return Refuse(text, kTimeUnits, "it has no unit");
  const double each = IsOneOf(unit, {"", "ns", "nsec"})                  ? 1
                      : IsOneOf(unit, {"us", "usec"})                    ? 1e3
                      : IsOneOf(unit, {"ms", "msec"})                    ? 1e6
                      : IsOneOf(unit, {"s", "sec", "second", "seconds"}) ? 1e9
                      : IsOneOf(unit, {"min", "minute", "minutes"})      ? 60e9
                      : IsOneOf(unit, {"h", "hour", "hours"})            ? 3600e9
                                                                         : 0;
  if (each == 0) return UnknownUnit(text, kTimeUnits);
  const Parsed<int64_t> nanoseconds = Whole(quantity.value.number * each, text, kTimeUnits);
  if (!nanoseconds.ok()) return Error{nanoseconds.error};
  return {Duration(nanoseconds.value)};
}

Parsed<uint64_t> ParseBytes(std::string_view text) {
  Parsed<Quantity> quantity = Split(text, kSizeUnits);
  if (!quantity.ok()) return Error{quantity.error};
  std::string& unit = quantity.value.unit;
  if (IsOneOf(unit, {"Kb", "Mb", "Gb", "Tb"}))
    return Refuse(text, kSizeUnits, "it may be bits or bytes");
  const int power = TakePrefix(unit);
  unit = text::Lower(unit);
  const bool binary = unit.empty() || (power > 0 && IsOneOf(unit, {"i", "ib"}));
  if (!binary && !IsOneOf(unit, {"b", "byte", "bytes"})) return UnknownUnit(text, kSizeUnits);
  // Where a point marks thousands, 1.500 is 1500.
  if (power == 0 && quantity.value.number != std::floor(quantity.value.number)) {
    return Refuse(text, kSizeUnits, "bytes are whole");
  }
  const Parsed<int64_t> bytes =
      Whole(quantity.value.number * std::pow(binary ? 1024 : 1000, power), text, kSizeUnits);
  if (!bytes.ok()) return Error{bytes.error};
  return {static_cast<uint64_t>(bytes.value)};
}

Parsed<double> ParseShare(std::string_view text) {
  const Parsed<Quantity> quantity = Split(text, kShareUnits);
  if (!quantity.ok()) return Error{quantity.error};
  const std::string& unit = quantity.value.unit;
  const double whole = unit.empty()            ? 1
                       : unit == "%"           ? 100
                       : unit == "ppm"         ? 1e6
                       : unit.starts_with('/') ? ParseNumber(unit.substr(1)).value
                                               : 0;
  if (whole == 0) return Refuse(text, kShareUnits, "");
  if (quantity.value.number > whole) return Refuse(text, kShareUnits, "it is over 100%");
  return {quantity.value.number / whole};
}

std::string FormatNumber(double number, int digits) {
  char text[std::numeric_limits<double>::max_exponent10 + 2];
  const bool whole = std::abs(number) >= std::pow(10, digits - 1);
  const auto format = whole ? std::chars_format::fixed : std::chars_format::general;
  return {text, std::to_chars(text, std::end(text), number, format, whole ? 0 : digits).ptr};
}

std::string FormatBytes(double bytes) {
  return Scaled(std::round(bytes), {" B", " kB", " MB", " GB", " TB"});
}

std::string FormatRate(double bits_per_second) {
  return Scaled(bits_per_second, {" b/s", " kb/s", " Mb/s", " Gb/s", " Tb/s"});
}

std::string FormatDuration(std::chrono::duration<double, std::nano> time, int digits) {
  return Scaled(time.count(), {" ns", " µs", " ms", " s"}, digits);
}

std::string FormatCount(double count) {
  return Scaled(std::round(count), {"", "k", "M", "G", "T"});
}

}  // namespace uroce::roce

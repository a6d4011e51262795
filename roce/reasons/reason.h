#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <vector>

#include "roce/reasons/table.h"
#include "roce/wire/address.h"

namespace uroce::roce {

// A {name:style} in a row's English.
struct Placeholder {
  // How its value is stored: in 8 bytes, in 16, or in all that its clause has left.
  enum class Kind : uint8_t { kNumber, kAddress, kText };

  std::string_view before;  // The English that leads up to it.
  std::string_view name;    // Empty if the English has ended.
  std::string_view style;

  // Takes the next one, and what is before it, off the front of `english`.
  static constexpr Placeholder TakeFrom(std::string_view& english) {
    const auto take_until = [](std::string_view& text, char end) {
      const std::string_view taken = text.substr(0, text.find(end));
      text.remove_prefix(taken.size() < text.size() ? taken.size() + 1 : taken.size());
      return taken;
    };
    const std::string_view before = take_until(english, '{');
    std::string_view inside = take_until(english, '}');
    const std::string_view name = take_until(inside, ':');
    return {before, name, inside};
  }
  constexpr Kind kind() const {
    if (style == "address") return Kind::kAddress;
    return style == "text" ? Kind::kText : Kind::kNumber;
  }
};

// These are never defined. The compiler names them when a call does not fit the table.
void NoRowHasThisKey();
void TheValuesDoNotFitTheRow();

// A row of kClauses, which is found by its key and checked against its values while compiling.
template <typename... Values>
struct ClauseKey {
  // NOLINTNEXTLINE(google-explicit-constructor): a literal has to serve as the argument.
  consteval ClauseKey(const char* key) {
    while (kClauses[row].key != key) {
      if (++row == std::size(kClauses)) NoRowHasThisKey();
    }
    std::string_view english = kClauses[row].english;
    if (!(Fits<Values>(Placeholder::TakeFrom(english)) && ...) ||
        !Placeholder::TakeFrom(english).name.empty()) {
      TheValuesDoNotFitTheRow();
    }
  }

  uint8_t row = 0;

 private:
  template <typename Value>
  static consteval bool Fits(const Placeholder& place) {
    using enum Placeholder::Kind;
    if (std::is_same_v<Value, Gid>) return place.kind() == kAddress;
    if (std::is_same_v<Value, std::string_view>) return place.kind() == kText;
    return !place.name.empty() && place.kind() == kNumber;
  }
};
static_assert(std::size(kClauses) < UINT8_MAX);

// The code of one or more rows, checked while compiling.
struct ClauseCode {
  // NOLINTNEXTLINE(google-explicit-constructor): a literal has to serve as the argument.
  consteval ClauseCode(const char* code) : text(code) {
    for (size_t row = 0; kClauses[row].code() != text;) {
      if (++row == std::size(kClauses)) NoRowHasThisKey();
    }
  }

  std::string_view text;
};

// Why something failed: a chain of clauses, from what happened to its first cause. Each is a row of
// kClauses with its values. An empty Reason means that nothing failed.
//
// It may lie in shared memory, so any bytes are a valid Reason. Clauses that do not fit are left
// off its end. roce/explain/ puts it into words.
class Reason {
 public:
  struct Clause {
    const ClauseInfo* info;
    Bytes values;  // They point into the Reason, and may not be as many as `info` asks for.
  };

  constexpr Reason() = default;
  template <typename... Values>
  explicit Reason(ClauseKey<std::type_identity_t<Values>...> key, Values... values) {
    Append(key.row, {Stored(values)...});
  }

  // These add to the end of the chain.
  template <typename... Values>
  Reason& Add(ClauseKey<std::type_identity_t<Values>...> key, Values... values) {
    return Append(key.row, {Stored(values)...});
  }
  Reason& Add(const Reason& more);

  bool empty() const { return size_ == 0; }
  // What happened, which is the first clause, and why, which is the rest.
  Reason What() const;
  Reason Why() const;
  // Whether the first clause has this code.
  bool Is(ClauseCode code) const;
  std::vector<Clause> Clauses() const;

 private:
  // The bytes of one value.
  class Stored {
   public:
    template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
    explicit Stored(Number number) : number_(static_cast<uint64_t>(number)) {}
    explicit Stored(const Gid& address) : elsewhere_(address.bytes) {}
    explicit Stored(std::string_view text)
        : elsewhere_(reinterpret_cast<const uint8_t*>(text.data()), text.size()) {}

    Bytes bytes() const {
      if (elsewhere_.data() != nullptr) return elsewhere_;
      return {reinterpret_cast<const uint8_t*>(&number_), sizeof number_};
    }

   private:
    uint64_t number_ = 0;
    Bytes elsewhere_;
  };

  [[gnu::cold]] Reason& Append(uint8_t row, std::initializer_list<Stored> values);
  void Append(const Clause& clause);

  // Each clause is its row, the number of bytes of its values, and those.
  uint8_t size_ = 0;
  std::array<uint8_t, 223> bytes_{};
};
static_assert(std::is_trivially_copyable_v<Reason>);

}  // namespace uroce::roce

#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace uroce::roce {

// A value in a line of the log, under the name that it has in JSON.
struct Field {
  Field(std::string its_name, std::integral auto number)
      : name(std::move(its_name)), value(static_cast<int64_t>(number)) {}
  Field(std::string its_name, std::string text)
      : name(std::move(its_name)), value(std::move(text)) {}
  bool operator==(const Field&) const = default;

  std::string name;
  std::variant<int64_t, std::string> value;
};

// A line of the log, for people and for programs. docs/log-codes.md has a row for each code.
struct Explanation {
  struct Detail {
    std::string code;
    std::vector<Field> fields;

    bool operator==(const Detail&) const = default;
  };

  std::string code;
  std::string message;
  std::vector<Field> fields;
  std::vector<Detail> details;   // From what happened to its first cause.
  bool only_if_verbose = false;  // Correct programs cause it too.

  bool operator==(const Explanation&) const = default;
};

}  // namespace uroce::roce

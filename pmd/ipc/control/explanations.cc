#include "pmd/ipc/control/explanations.h"

#include <cstdlib>

namespace uroce::pmd {
namespace {

// The text is a list of items. Each is one of these letters, a value and a NUL.
enum Item : char {
  kCode = 'c',  // Begins a line.
  kMessage = 'm',
  kOnlyIfVerbose = 'v',
  kDetail = 'd',  // The fields that follow are this detail's.
  kNumberField = 'n',
  kTextField = 't',  // The value of a field is NAME=VALUE.
};

void Put(Item item, std::string value, std::string& text) {
  std::erase(value, '\0');
  text += static_cast<char>(item) + value + '\0';
}

void PutFields(const std::vector<roce::Field>& fields, std::string& text) {
  for (const auto& [name, value] : fields) {
    const auto* number = std::get_if<int64_t>(&value);
    Put(number != nullptr ? kNumberField : kTextField,
        name + '=' + (number != nullptr ? std::to_string(*number) : std::get<std::string>(value)),
        text);
  }
}

void TakeItem(char item, const std::string& value, roce::Explanation& line) {
  if (item == kMessage) line.message = value;
  if (item == kOnlyIfVerbose) line.only_if_verbose = true;
  if (item == kDetail) line.details.push_back({value});
  const size_t equals = value.find('=');
  if (equals == std::string::npos) return;
  auto& fields = line.details.empty() ? line.fields : line.details.back().fields;
  const std::string name = value.substr(0, equals);
  const std::string rest = value.substr(equals + 1);
  if (item == kNumberField) fields.emplace_back(name, std::strtoll(rest.c_str(), nullptr, 10));
  if (item == kTextField) fields.emplace_back(name, rest);
}

}  // namespace

std::string Pack(const roce::Explanation& line) {
  std::string text;
  Put(kCode, line.code, text);
  Put(kMessage, line.message, text);
  if (line.only_if_verbose) Put(kOnlyIfVerbose, "", text);
  PutFields(line.fields, text);
  for (const auto& [code, fields] : line.details) {
    Put(kDetail, code, text);
    PutFields(fields, text);
  }
  return text;
}

std::vector<roce::Explanation> UnpackExplanations(std::string_view text) {
  std::vector<roce::Explanation> lines;
  for (size_t end = 0; (end = text.find('\0')) != std::string_view::npos;
       text.remove_prefix(end + 1)) {
    if (end == 0) continue;
    const std::string value(text.substr(1, end - 1));
    if (text[0] == kCode) {
      lines.push_back({.code = value});
    } else if (!lines.empty()) {
      TakeItem(text[0], value, lines.back());
    }
  }
  return lines;
}

}  // namespace uroce::pmd

#pragma once

#include <toml++/toml.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/shortage.h"

// Header only: each file that includes toml++ is slow to compile, and its callers already do.
namespace uroce::report {

// Parses UTF-8 text, with or without a BOM. The nodes' sources and any error name `origin`.
inline absl::StatusOr<toml::table> ParseToml(const std::string& text, const std::string& origin) {
  constexpr size_t kMaxDotsInLine = 256;  // The parser recurses once for each dot of a key.
  constexpr size_t kMaxQuotedBytes = 80;
  const auto refuse = [&origin](size_t line, const auto&... words) {
    return absl::InvalidArgumentError(absl::StrCat(origin, ":", line, ": ", words...));
  };
  constexpr char kNotUtf8[] = "this is not UTF-8 text: save it as UTF-8";
  if (text.find('\0') != std::string::npos) return refuse(1, kNotUtf8);
  if (text.find('\r') != std::string::npos && text.find('\n') == std::string::npos) {
    return refuse(1, "its lines end in CR alone: save it with LF or CRLF");
  }
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    if (static_cast<size_t>(std::ranges::count(lines[i], '.')) > kMaxDotsInLine) {
      return refuse(i + 1, "a line has over ", kMaxDotsInLine, " dots: split it");
    }
  }
  try {
    return toml::parse(text, origin);
  } catch (const toml::parse_error& error) {
    const size_t number = std::clamp<size_t>(error.source().begin.line, 1, lines.size());
    const std::string cause(error.description());
    if (cause.find("utf-8") != std::string::npos) {
      return absl::InvalidArgumentError(absl::StrCat(origin, ": ", kNotUtf8));
    }
    // The parser names no key, so show the line that holds it.
    std::string line(absl::StripAsciiWhitespace(lines[number - 1]).substr(0, kMaxQuotedBytes));
    std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
    if (line.find("\u00A0") != std::string::npos) {
      return refuse(number, "`", line, "` is not TOML (", cause, "): it holds a no-break space");
    }
    const bool bare = line.find('=') != std::string::npos &&
                      line.find_first_of("\"'") == std::string::npos &&
                      cause.find("redefine") == std::string::npos;
    return refuse(number, "`", line, "` is not TOML (", cause, ")",
                  bare ? ": a word, or a number with a unit, goes in straight \"quotes\"" : "");
  }
}

inline absl::StatusOr<toml::table> ReadTomlFile(const std::string& path, size_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (char chunk[4096]; file.good() && text.size() <= max_bytes;) {
    text.append(chunk, file.read(chunk, sizeof chunk).gcount());
  }
  if (!file.is_open() || file.bad()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read '", path, "': ", pmd::ErrorText(errno)));
  }
  if (text.size() > max_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": such a file has at most ", max_bytes, " bytes"));
  }
  return ParseToml(text, path);
}

}  // namespace uroce::report

#include "tools/conform/script.h"

#include <dirent.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/shortage.h"
#include "roce/transport/qp_attributes.h"
#include "tools/conform/management.h"
#include "tools/conform/needs.h"
#include "tools/conform/packets.h"

namespace uroce::conform {
namespace {

using absl::InvalidArgumentError;
using absl::OkStatus;
using absl::StrCat;
using enum Action;
using Line = std::vector<std::string>;

constexpr size_t kMaxScriptBytes = 1 << 20;
constexpr size_t kMaxDataBytes = 64 << 20;  // Of one script, written out.

struct Statement {
  const char* start;
  Action action;
  const char* subject;  // The field that the next word is a value of, "packet", or nothing.
  const char* fields = "";
  const char* required = "";
};

// The first that fits counts.
constexpr Statement kStatements[] = {
    {"post", kPost, "work",
     "id offset length offset2 length2 region address rkey imm invalidate add compare swap qkey "
     "signaled solicited fence srq value access"},
    {"arm", kArm, "", "limit"},
    {"listen", kManage, ""},
    {"connect", kManage, ""},
    {"accept", kManage, ""},
    {"reject", kManage, ""},
    {"disconnect", kManage, ""},
    {"modify", kModify, "state"},
    {"fill", kFill, "", "offset data", "data"},
    {"inject", kInject, "packet"},
    {"answer", kAnswer, "", "data msn", "data"},
    {"wait", kWait, "for"},
    {"allow retransmissions", kAllowRetransmissions, ""},
    {"allow", kAllow, "packet"},
    {"expect silence", kExpectSilence, "", "for"},
    {"expect completion", kExpectCompletion, "",
     "id status opcode length with_imm imm grh from_peer invalidated"},
    {"expect no completion", kExpectNoCompletion, "", "for"},
    {"expect event", kExpectEvent, "event"},
    {"expect state", kExpectState, "state"},
    {"expect memory", kExpectMemory, "", "offset data", "data"},
    {"expect", kExpectPacket, "packet"},
    {"or", kExpectPacket, "packet"},
};

absl::Status AddFields(const Line& words, size_t first, const std::string& allowed, bool choices,
                       Pattern& pattern) {
  const Line names = Words(allowed);
  for (size_t i = first; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    const std::string field = absl::AsciiStrToLower(words[i].substr(0, equals));
    if (names.empty()) return InvalidArgumentError(StrCat("unexpected '", words[i], "'"));
    if (equals == std::string::npos) {
      return InvalidArgumentError(StrCat("'", words[i], "' must be NAME=VALUE, with no space"));
    }
    if (std::ranges::find(names, field) == names.end()) {
      return InvalidArgumentError(
          StrCat("there is no field '", field, "' here: use ", absl::StrJoin(names, ", ")));
    }
    absl::Status status = AddField(field, words[i].substr(equals + 1), choices, pattern);
    if (!status.ok()) return status;
  }
  return OkStatus();
}

absl::Status ParseQp(const Line& words, Case& current) {
  QpSetup& setup = current.setup;
  Pattern given;
  absl::Status status = AddField("type", words.size() > 1 ? words[1] : "", false, given);
  status.Update(AddFields(words, 2,
                          "state mtu rq_psn sq_psn timeout retry_cnt rnr_retry min_rnr_timer "
                          "max_rd_atomic max_dest_rd_atomic access qkey shared",
                          false, given));
  const std::pair<const char*, uint32_t*> places[] = {
      {"type", &setup.kind},
      {"state", &setup.state},
      {"mtu", &setup.mtu},
      {"rq_psn", &setup.receive_psn},
      {"sq_psn", &setup.send_psn},
      {"timeout", &setup.timeout},
      {"retry_cnt", &setup.retry_count},
      {"rnr_retry", &setup.rnr_retry},
      {"min_rnr_timer", &setup.min_rnr_timer},
      {"max_rd_atomic", &setup.read_depth},
      {"max_dest_rd_atomic", &setup.responder_depth},
      {"access", &setup.access},
      {"qkey", &setup.queue_key}};
  for (const auto& [field, place] : places) *place = given.Get32(field, *place);
  if (given.Get("shared") != 0) setup.needs |= kNeedsSrq;
  current.sets_mtu = given.fields.contains("mtu");
  current.sets_attributes = given.fields.size() > (current.sets_mtu ? 2U : 1U);
  if (static_cast<roce::QpState>(setup.state) > roce::QpState::kRts) {
    status.Update(InvalidArgumentError("a QP starts in RESET, INIT, RTR or RTS: use `modify`"));
  }
  return status;
}

// Reads what follows a statement's own words.
absl::Status ParsePattern(const Statement& statement, const Line& words, size_t next,
                          uint32_t qp_kind, Pattern& pattern) {
  const Action action = statement.action;
  const bool choices = action == kAllow || action >= kExpectPacket;
  const std::string subject = statement.subject;
  std::string fields = statement.fields;
  if (!subject.empty() && next == words.size()) {
    return InvalidArgumentError(StrCat("`", statement.start, "` needs more after it"));
  }
  if (subject == "packet") {
    pattern.name = absl::AsciiStrToUpper(words[next]);
    const std::optional<uint8_t> opcode = OpcodeNamed(pattern.name, qp_kind);
    if (!opcode && !IsManagementName(pattern.name)) {
      return InvalidArgumentError(StrCat(
          "'", words[next], "' is no packet of this QP type, such as SEND_ONLY",
          action == kExpectPacket ? ", nor silence, completion, event, state or memory" : ""));
    }
    fields = opcode ? PacketFields(pattern.name, *opcode, action == kInject)
                    : ManagementFields(pattern.name, action == kInject);
    if (action == kExpectPacket) fields += " after";
  } else if (!subject.empty()) {
    pattern.name = subject;
    if (absl::Status status = AddField(subject, words[next], choices, pattern); !status.ok()) {
      return status;
    }
  }
  return AddFields(words, next + (subject.empty() ? 0 : 1), fields,
                   choices && action != kExpectMemory, pattern);
}

absl::Status CheckData(const Statement& statement, const Pattern& pattern) {
  if (!pattern.data) {
    if (*statement.required == '\0') return OkStatus();
    return InvalidArgumentError(StrCat("`", statement.start, "` needs ", statement.required, "="));
  }
  if (statement.action == kInject && pattern.data->size() > roce::kMaxPathMtu) {
    return InvalidArgumentError(StrCat("a packet holds at most ", roce::kMaxPathMtu, " bytes"));
  }
  if (pattern.Get("offset") + pattern.data->size() > kBufferBytes) {
    return InvalidArgumentError(StrCat("the data ends past the buffer's ", kBufferBytes, " bytes"));
  }
  return OkStatus();
}

class Parser {
 public:
  explicit Parser(std::string file) : file_(std::move(file)) {}

  absl::StatusOr<std::vector<Case>> Parse(const std::string& text) {
    for (const std::string& raw : Line(absl::StrSplit(text, '\n'))) {
      ++line_;
      const Line words = Words(raw.substr(0, raw.find('#')));
      if (words.empty()) continue;
      if (const absl::Status status = ParseLine(words); !status.ok()) {
        return ErrorAt(line_, std::string(status.message()));
      }
    }
    if (cases_.empty()) return ErrorAt(1, "there is no case: start one with `case NAME`");
    for (Case& entry : cases_) {
      NoteNeeds(entry);
      if (entry.rule.empty()) return ErrorAt(entry.line, "this case needs a `rule` line");
      if (std::ranges::none_of(entry.steps,
                               [](const Step& step) { return step.action >= kExpectPacket; })) {
        return ErrorAt(entry.line, "this case needs an `expect` line");
      }
    }
    return std::move(cases_);
  }

 private:
  absl::Status ErrorAt(int line, const std::string& cause) const {
    return InvalidArgumentError(StrCat(file_, ":", line, ": ", cause));
  }

  absl::Status ParseLine(const Line& words) {
    const std::string keyword = absl::AsciiStrToLower(words[0]);
    if (keyword == "case") {
      if (words.size() != 2) return InvalidArgumentError("`case` takes one name, with no space");
      cases_.push_back({.name = words[1], .file = file_, .line = line_});
      has_qp_ = expects_read_ = false;
      return OkStatus();
    }
    if (cases_.empty()) return InvalidArgumentError("a script starts with `case NAME`");
    Case& current = cases_.back();
    if (keyword == "rule") {
      absl::StrAppend(&current.rule, current.rule.empty() ? "" : " ",
                      absl::StrJoin(words.begin() + 1, words.end(), " "));
      return OkStatus();
    }
    if (keyword == "qp") {
      if (std::exchange(has_qp_, true) || !current.steps.empty()) {
        return InvalidArgumentError("a case has one `qp` line, before its steps");
      }
      return ParseQp(words, current);
    }
    const std::string lower = absl::AsciiStrToLower(absl::StrJoin(words, " ") + " ");
    for (const Statement& statement : kStatements) {
      if (lower.starts_with(StrCat(statement.start, " ")))
        return AddStep(statement, words, current);
    }
    return InvalidArgumentError(
        StrCat("unknown statement '", words[0],
               "': use case, rule, qp, post, modify, fill, inject, answer, "
               "arm, listen, connect, accept, reject, disconnect, wait, allow, expect or `or`"));
  }

  absl::Status AddStep(const Statement& statement, const Line& words, Case& current) {
    Pattern pattern;
    absl::Status status =
        ParsePattern(statement, words, Words(statement.start).size(), current.setup.kind, pattern);
    status.Update(CheckData(statement, pattern));
    if (!status.ok()) return status;
    data_bytes_ += pattern.data ? pattern.data->size() : 0;
    if (data_bytes_ > kMaxDataBytes) {
      return InvalidArgumentError("a script's data may add up to 64 MiB: split it");
    }
    if (statement.action == kExpectCompletion) {
      pattern.name = "completion";
      pattern.fields.insert({"status", {{0, 0}}});
    }
    if (statement.action == kManage) pattern.name = statement.start;
    std::vector<Step>& steps = current.steps;
    if (statement.action == kAnswer && !expects_read_) {
      return InvalidArgumentError("`answer` must come after `expect READ_REQUEST`");
    }
    const std::string text = absl::StrJoin(words, " ");
    if (std::string_view(statement.start) != "or") {
      steps.push_back({statement.action, line_, text});
      expects_read_ |= statement.action == kExpectPacket && pattern.name == "READ_REQUEST";
    } else if (!steps.empty() && steps.back().action == kExpectPacket) {
      absl::StrAppend(&steps.back().text, " ", text);
    } else {
      return InvalidArgumentError("`or` must follow a line that expects a packet");
    }
    steps.back().patterns.push_back(std::move(pattern));
    return OkStatus();
  }

  std::string file_;
  int line_ = 0;
  bool has_qp_ = false;
  bool expects_read_ = false;
  size_t data_bytes_ = 0;
  std::vector<Case> cases_;
};

absl::StatusOr<std::vector<Case>> LoadScript(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string text(kMaxScriptBytes + 1, '\0');
  if (file != nullptr) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (file == nullptr || std::ferror(file.get()) != 0) {
    return InvalidArgumentError(StrCat("cannot read ", path, ": ", pmd::ErrorText(errno)));
  }
  if (text.size() > kMaxScriptBytes) {
    return InvalidArgumentError(StrCat(path, ": a script holds at most 1 MiB: split it"));
  }
  return ParseScript(path, std::move(text));
}

// What is not a folder stands for itself.
std::set<std::string> ScriptsAt(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (folder == nullptr) return {path};
  std::set<std::string> scripts;
  while (const dirent* entry = readdir(folder.get())) {
    const std::string name = entry->d_name;
    if (name.ends_with(".conform") && !name.starts_with('.')) {
      scripts.insert(StrCat(path, path.ends_with('/') ? "" : "/", name));
    }
  }
  return scripts;
}

}  // namespace

absl::StatusOr<std::vector<Case>> ParseScript(const std::string& file, std::string text) {
  if (text.find('\0') != std::string::npos) {
    return InvalidArgumentError(
        StrCat(file, ":1: this is binary or UTF-16: save the script as UTF-8 text"));
  }
  // Editors add byte order marks and other line ends, and web pages no-break spaces.
  text = absl::StrReplaceAll(
      text, {{"\xEF\xBB\xBF", ""}, {"\r\n", "\n"}, {"\r", "\n"}, {"\xC2\xA0", " "}});
  return Parser(file).Parse(text);
}

absl::StatusOr<std::vector<Case>> LoadScripts(const std::vector<std::string>& paths) {
  std::vector<Case> all;
  std::map<std::string, std::string> places;
  for (const std::string& path : paths) {
    const std::set<std::string> scripts = ScriptsAt(path);
    if (scripts.empty()) return InvalidArgumentError(StrCat(path, " holds no *.conform file"));
    for (const std::string& script : scripts) {
      absl::StatusOr<std::vector<Case>> cases = LoadScript(script);
      if (!cases.ok()) return cases;
      for (Case& entry : *cases) {
        const std::string place = StrCat(script, ":", entry.line);
        if (!places.emplace(entry.name, place).second) {
          return InvalidArgumentError(StrCat(place, ": the name '", entry.name,
                                             "' is taken by the case at ", places[entry.name]));
        }
        all.push_back(std::move(entry));
      }
    }
  }
  return all;
}

}  // namespace uroce::conform

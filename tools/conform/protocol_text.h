#pragma once

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <sstream>
#include <vector>

#include "tools/conform/protocol.h"

// Requests and replies as lines of text, such as `read offset=0 length=2` and `ok data=6161`.
// docs/agent-protocol.md describes them. Header only, so that the agent builds by itself.
namespace uroce::conform {

inline constexpr std::array<std::string_view, 12> kCommandNames = {
    "probe", "open",       "modify", "send",  "receive", "fill",
    "read",  "completion", "event",  "state", "arm",     "cm"};

// Calls `visit(name, member)` for each number that the request has.
template <typename AnyRequest, typename Visit>
void VisitRequest(AnyRequest& request, Visit visit) {
  auto& setup = request.setup;
  auto& work = request.work;
  switch (request.command) {
    case Command::kOpenProbe:
    case Command::kOpen:
      visit("type", setup.kind), visit("state", setup.state), visit("mtu", setup.mtu);
      visit("peer_qp", setup.peer_qp), visit("qkey", setup.queue_key);
      visit("rq_psn", setup.receive_psn), visit("sq_psn", setup.send_psn);
      visit("timeout", setup.timeout), visit("retry_cnt", setup.retry_count);
      visit("rnr_retry", setup.rnr_retry), visit("min_rnr_timer", setup.min_rnr_timer);
      visit("max_rd_atomic", setup.read_depth), visit("max_dest_rd_atomic", setup.responder_depth);
      return visit("access", setup.access), visit("reach", setup.reach);
    case Command::kPostSend:
      visit("opcode", work.opcode), visit("flags", work.flags), visit("imm", work.immediate_or_key);
      visit("address", work.remote_address), visit("rkey", work.rkey), visit("srq", work.srq);
      visit("operand", work.swap_or_add), visit("compare", work.compare);
      visit("qkey", work.queue_key), visit("access", work.access);
      [[fallthrough]];
    case Command::kPostReceive:
      visit("id", work.id), visit("lkey", work.lkey);
      visit("offset2", work.second_offset), visit("length2", work.second_length);
      [[fallthrough]];
    case Command::kFill:
    case Command::kRead:
      return visit("offset", work.offset), visit("length", work.length);
    case Command::kModify:
      return visit("state", request.value);
    case Command::kArm:
      return visit("limit", request.value);
    case Command::kManage:
      return visit("step", request.value), visit("port", request.port);
    default:
      return;
  }
}

inline std::string KeyName(const char* kind, uint32_t region) {
  return region == kAll ? kind : std::string(kind).append("_").append(kRegionNames[region]);
}

// The same for a reply that is no refusal. The first number is there only if a poll found
// something.
template <typename AnyReply, typename Visit>
void VisitReply(Command command, AnyReply& reply, Visit visit) {
  auto& opened = reply.opened;
  auto& done = reply.completed;
  switch (command) {
    case Command::kOpenProbe:
    case Command::kOpen:
      visit("qp", opened.qp), visit("address", opened.address), visit("srq", opened.srq);
      for (uint32_t region = 0; region < kRegions; ++region) {
        if ((opened.regions >> region & 1) == 0) continue;
        visit(KeyName("rkey", region), opened.rkeys[region]);
        visit(KeyName("lkey", region), opened.lkeys[region]);
      }
      return;
    case Command::kPollCompletion:
      visit("id", done.id), visit("status", done.status), visit("opcode", done.opcode);
      visit("flags", done.flags), visit("length", done.length), visit("imm", done.immediate);
      return visit("source_qp", done.source_qp);
    case Command::kPollEvent:
      return visit("event", reply.value);
    case Command::kQueryState:
      return visit("state", reply.value);
    case Command::kManage:
      return visit("port", reply.value);
    default:
      return;
  }
}

inline std::string HexOf(std::span<const uint8_t> bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) text.append({kDigits[byte >> 4], kDigits[byte & 15]});
  return text;
}

// A first word, and then NAME=VALUE for any names in any order.
class FieldLine {
 public:
  explicit FieldLine(std::string_view text) {
    std::istringstream words{std::string(text)};
    words >> word_;
    for (std::string field; words >> field;) {
      const size_t equals = std::min(field.find('='), field.size() - 1);
      fields_[field.substr(0, equals)] = field.substr(equals + 1);
    }
  }

  const std::string& word() const { return word_; }
  bool empty() const { return fields_.empty(); }
  bool Has(const std::string& name) const { return fields_.contains(name); }
  std::string TextOf(const std::string& name) const { return Has(name) ? fields_.at(name) : ""; }
  // The name of the last field that could not be taken, or nothing.
  const std::string& bad_field() const { return bad_field_; }

  // Leaves `number` alone if the line has no such field.
  template <typename Number>
  void Take(const std::string& name, Number& number) {
    if (!Has(name)) return;
    const std::string& text = fields_[name];
    const bool hex = text.starts_with("0x");
    if (!Parse(std::string_view(text).substr(hex ? 2 : 0), hex ? 16 : 10, number))
      bad_field_ = name;
  }

  void TakeData(std::span<uint8_t> data) {
    const std::string_view text = fields_["data"];
    bool sound = text.size() == 2 * data.size();
    for (size_t i = 0; sound && i < data.size(); ++i)
      sound = Parse(text.substr(2 * i, 2), 16, data[i]);
    if (!sound) bad_field_ = "data";
  }

 private:
  template <typename Number>
  static bool Parse(std::string_view text, int base, Number& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    return error == std::errc() && end == text.data() + text.size();
  }

  std::string word_;
  std::map<std::string, std::string> fields_;
  std::string bad_field_;
};

inline auto AppendingTo(std::string& text) {
  return [&text](const std::string& name, uint64_t number) {
    text.append(" ").append(name).append("=").append(std::to_string(number));
  };
}

// `data` is that of kFill.
inline std::string TextOf(const Request& request, std::span<const uint8_t> data) {
  std::string text(kCommandNames[static_cast<size_t>(request.command)]);
  VisitRequest(request, AppendingTo(text));
  if (request.command == Command::kOpen) text += " needs=" + NamesOfNeeds(request.setup.needs);
  return request.command == Command::kFill ? text + " data=" + HexOf(data) : text;
}

// For kFill and kRead, `data` gets the size of the range, which lies within the buffer.
inline std::optional<Request> ParseRequest(std::string_view text, std::vector<uint8_t>& data) {
  FieldLine line(text);
  const auto* name = std::ranges::find(kCommandNames, line.word());
  if (name == kCommandNames.end()) return std::nullopt;
  Request request{.command = static_cast<Command>(name - kCommandNames.begin())};
  VisitRequest(request,
               [&line](const std::string& field, auto& number) { line.Take(field, number); });
  const std::string needs = "," + line.TextOf("needs") + ",";
  for (size_t bit = 0; bit < kNeedNames.size(); ++bit) {
    const std::string word = std::string(",").append(kNeedNames[bit]).append(",");
    if (needs.find(word) != std::string::npos) request.setup.needs |= 1U << bit;
  }
  if (request.command == Command::kFill || request.command == Command::kRead) {
    if (uint64_t{request.work.offset} + request.work.length > kBufferBytes) return std::nullopt;
    data.resize(request.work.length);
  }
  if (request.command == Command::kFill) line.TakeData(data);
  return line.bad_field().empty() ? std::optional(request) : std::nullopt;
}

inline bool IsPoll(Command command) {
  return command == Command::kPollCompletion || command == Command::kPollEvent;
}

// `data` is that of kRead.
inline std::string TextOf(Command command, const Reply& reply, std::span<const uint8_t> data) {
  if (reply.error == EOPNOTSUPP) return "unsupported " + reply.reason;
  if (reply.error != 0) return "error " + reply.reason + ": " + std::strerror(reply.error);
  std::string text = "ok";
  if (!IsPoll(command) || reply.found != 0) VisitReply(command, reply, AppendingTo(text));
  return command == Command::kRead ? text + " data=" + HexOf(data) : text;
}

// A line that is no such reply gives the error EPROTO, with what is wrong as the reason.
inline Reply ParseReply(Command command, std::string_view text, std::span<uint8_t> data) {
  constexpr size_t kQuotedBytes = 60;
  FieldLine line(text);
  if (line.word() == "unsupported" || line.word() == "error") {
    const size_t reason = std::min(text.find(line.word()) + line.word().size() + 1, text.size());
    return Refusal(line.word() == "error" ? EIO : EOPNOTSUPP, std::string(text.substr(reason)));
  }
  Reply reply{.found = line.empty() ? 0U : 1U};
  VisitReply(command, reply,
             [&line](const std::string& name, auto& number) { line.Take(name, number); });
  if (command == Command::kRead) line.TakeData(data);
  std::string problem = line.bad_field().empty() ? "" : "has a wrong " + line.bad_field() + "=";
  if (command == Command::kOpen || command == Command::kOpenProbe) {
    Opened& opened = reply.opened;
    for (uint32_t region = 0; region < kRegions; ++region) {
      if (!line.Has(KeyName("rkey", region))) opened.regions &= ~(1U << region);
    }
    if (!line.Has("qp") || !line.Has("rkey")) problem = "lacks qp= or rkey=";
  }
  if (line.word() != "ok") problem = "does not start with ok, unsupported or error";
  if (problem.empty()) return reply;
  return Refusal(EPROTO, "its reply `" + std::string(text.substr(0, kQuotedBytes)) + "` to `" +
                             std::string(kCommandNames[static_cast<size_t>(command)]) + "` " +
                             problem);
}

}  // namespace uroce::conform

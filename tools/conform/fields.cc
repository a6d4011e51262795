#include "tools/conform/fields.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "roce/units.h"
#include "roce/wire/bytes.h"
#include "tools/conform/protocol.h"

namespace uroce::conform {
namespace {

using absl::InvalidArgumentError;
using absl::StrCat;

enum class Form : uint8_t { kDecimal, kHex, kPsn, kTime, kName };

struct Kind {
  std::string_view fields;
  Form form;
  uint64_t most = 0;
  // For Form::kName. A name without a value has one more than the name before it.
  const char* names = "";
};

constexpr uint64_t kHalfPsnSpace = 1 << 23;
constexpr uint64_t kMaxMicroseconds = 60'000'000;

constexpr Kind kKinds[] = {
    {" ackreq solicited migreq signaled fence grh with_imm from_peer invalidated shared becn "
     "selectivity ",
     Form::kDecimal, 1},
    {" pad ecn ", Form::kDecimal, 3},
    {" retry_cnt rnr_retry ", Form::kDecimal, 7},
    {" version placement ", Form::kDecimal, 15},
    {" timeout min_rnr_timer timer credits ", Form::kDecimal, 31},
    {" max_rd_atomic max_dest_rd_atomic responder_resources initiator_depth limit ", Form::kDecimal,
     128},
    {" opcode_byte reserved_byte ", Form::kHex, UINT8_MAX},
    {" service ", Form::kDecimal, UINT16_MAX},
    {" pkey source_port ", Form::kHex, UINT16_MAX},
    {" offset offset2 length2 ", Form::kDecimal, kBufferBytes},
    {" msn rq_psn sq_psn srq qp ", Form::kDecimal, roce::kLow24Bits},
    {" length ", Form::kDecimal, UINT32_MAX},
    {" rkey qkey imm invalidate ", Form::kHex, UINT32_MAX},
    {" id address ", Form::kDecimal, UINT64_MAX},
    {" add swap compare original value ", Form::kHex, UINT64_MAX},
    {" psn ", Form::kPsn},
    {" for after ", Form::kTime},
    {" icrc ", Form::kName, 0, "good bad"},
    {" type ", Form::kName, 0, "RC=2 UC UD XRC_SEND=9 XRC_RECV"},
    {" mtu ", Form::kName, 0, "256=256 512=512 1024=1024 2048=2048 4096=4096"},
    {" state ", Form::kName, 0, "RESET INIT RTR RTS SQD SQE ERR"},
    {" access ", Form::kName, 0,
     "none write=2 read=4 write+read=6 atomic=8 write+atomic=10 read+atomic=12 all=14"},
    {" region ", Form::kName, 0, "all read_only write_only local_only foreign stale window"},
    {" reason ", Form::kName, 0,
     "timeout=4 invalid_service=8 invalid_transport stale_connection invalid_gid=12 invalid_mtu=26 "
     "consumer=28"},
    {" code ", Form::kName, 0, "sequence invalid_request remote_access remote_operation"},
    {" work ", Form::kName, 0,
     "WRITE WRITE_IMM SEND SEND_IMM READ COMPARE_SWAP FETCH_ADD LOCAL_INV BIND SEND_INV FLUSH=14 "
     "ATOMIC_WRITE RECV=128"},
    {" opcode ", Form::kName, 0,
     "SEND RDMA_WRITE RDMA_READ COMP_SWAP FETCH_ADD BIND_MW LOCAL_INV FLUSH=8 ATOMIC_WRITE "
     "RECV=128 RECV_RDMA_WITH_IMM"},
    {" status ", Form::kName, 0,
     "SUCCESS LOC_LEN_ERR LOC_QP_OP_ERR LOC_PROT_ERR=4 WR_FLUSH_ERR MW_BIND_ERR BAD_RESP_ERR "
     "LOC_ACCESS_ERR REM_INV_REQ_ERR REM_ACCESS_ERR REM_OP_ERR RETRY_EXC_ERR RNR_RETRY_EXC_ERR "
     "GENERAL_ERR=21"},
    {" event ", Form::kName, 0,
     "QP_FATAL=1 QP_REQ_ERR QP_ACCESS_ERR COMM_EST SRQ_LIMIT_REACHED=15 QP_LAST_WQE_REACHED "
     "CONNECT_REQUEST=104 CONNECT_RESPONSE UNREACHABLE=107 REJECTED ESTABLISHED DISCONNECTED"},
};

const Kind& KindOf(const std::string& field) {
  const std::string word = StrCat(" ", field, " ");
  for (const Kind& kind : kKinds) {
    if (kind.fields.find(word) != std::string_view::npos) return kind;
  }
  std::abort();  // The parser has checked the field against its statement.
}

std::optional<uint64_t> ParseNumber(std::string_view text, uint64_t most) {
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  const char* end = text.data() + text.size();
  uint64_t value = 0;
  const auto result = std::from_chars(text.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
  if (result.ec != std::errc() || result.ptr != end || value > most) return std::nullopt;
  return value;
}

std::vector<std::pair<std::string, uint64_t>> NamesOf(const Kind& kind) {
  std::vector<std::pair<std::string, uint64_t>> names;
  uint64_t next = 0;
  for (const std::string& word : Words(kind.names)) {
    const size_t equals = word.find('=');
    if (equals != std::string::npos) next = std::stoul(word.substr(equals + 1));
    names.emplace_back(word.substr(0, equals), next++);
  }
  return names;
}

std::optional<uint64_t> ParseTime(std::string_view text) {
  // Like any number in a script, the count may be hexadecimal.
  const size_t unit = std::min(text.find_first_of("ums"), text.size());
  const std::optional<uint64_t> count = ParseNumber(text.substr(0, unit), UINT64_MAX);
  const roce::Parsed<roce::Duration> time =
      roce::ParseDuration(count ? std::to_string(*count).append(text.substr(unit)) : text);
  const auto whole = std::chrono::floor<std::chrono::microseconds>(time.value);
  const uint64_t microseconds = whole.count();
  if (!time.ok() || whole != time.value || microseconds > kMaxMicroseconds) return std::nullopt;
  return microseconds;
}

std::optional<uint64_t> ParseValue(const Kind& kind, const std::string& text) {
  if (kind.form == Form::kTime) return ParseTime(text);
  if (kind.form == Form::kPsn) {
    if (!text.starts_with('-')) return ParseNumber(text, kHalfPsnSpace - 1);
    const std::optional<uint64_t> back = ParseNumber(text.substr(1), kHalfPsnSpace);
    return back ? std::optional(-*back) : std::nullopt;
  }
  if (kind.form != Form::kName) return ParseNumber(text, kind.most);
  for (const auto& [name, value] : NamesOf(kind)) {
    if (absl::EqualsIgnoreCase(name, text)) return value;
  }
  return std::nullopt;
}

std::string Allowed(const Kind& kind) {
  if (kind.form == Form::kTime) return "a time such as 20ms, in whole microseconds up to 60s";
  if (kind.form == Form::kPsn) return StrCat("from -", kHalfPsnSpace, " to ", kHalfPsnSpace - 1);
  if (kind.form != Form::kName) return StrCat("a number from 0 to ", kind.most);
  std::vector<std::string> names;
  for (const auto& [name, value] : NamesOf(kind)) names.push_back(name);
  return "one of " + absl::StrJoin(names, ", ");
}

std::string DescribeValue(const Kind& kind, uint64_t value) {
  if (kind.form == Form::kPsn) return StrCat(static_cast<int64_t>(value));
  if (kind.form == Form::kHex) return StrCat("0x", absl::Hex(value));
  for (const auto& [name, named] : NamesOf(kind)) {
    if (named == value) return name;
  }
  return StrCat(value);
}

// Returns false if `part` is neither COUNT*BYTE nor word:NUMBER.
bool AppendData(const std::string& part, Data& data) {
  if (part.starts_with("word:")) {
    const std::optional<uint64_t> word = ParseNumber(part.substr(5), UINT64_MAX);
    data.resize(data.size() + sizeof(uint64_t));
    roce::StoreRaw(&data[data.size() - sizeof(uint64_t)], word.value_or(0));
    return word.has_value();
  }
  const size_t star = part.find('*');
  if (star == std::string::npos) return false;
  const std::string byte = part.substr(star + 1);
  const std::optional<uint64_t> count = ParseNumber(part.substr(0, star), kBufferBytes);
  const std::optional<uint64_t> value =
      byte.size() == 1 && absl::ascii_isalpha(byte[0]) ? byte[0] : ParseNumber(byte, UINT8_MAX);
  if (count && value) data.insert(data.end(), *count, static_cast<uint8_t>(*value));
  return count && value;
}

absl::Status AddData(const std::string& text, Pattern& pattern) {
  Data& data = pattern.data.emplace();
  if (text == "none") return absl::OkStatus();
  for (const std::string& part : std::vector<std::string>(absl::StrSplit(text, ','))) {
    if (!AppendData(part, data) || data.size() > kBufferBytes) {
      return InvalidArgumentError(
          StrCat("data must be none, or such as 8*a,4*0xff,word:7 and at most ", kBufferBytes,
                 " bytes, not '", text, "'"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string> Words(const std::string& text) {
  return absl::StrSplit(text, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

absl::Status AddField(const std::string& field, const std::string& value, bool choices,
                      Pattern& pattern) {
  if (field == "data" ? pattern.data.has_value() : pattern.fields.contains(field)) {
    return InvalidArgumentError(StrCat(field, " is given twice"));
  }
  if (field == "data") return AddData(value, pattern);
  const Kind& kind = KindOf(field);
  if ((!choices || kind.form == Form::kTime) &&
      (absl::StrContains(value, "|") || absl::StrContains(value, ".."))) {
    return InvalidArgumentError(StrCat(field, " takes one value here, not '", value, "'"));
  }
  for (const std::string& choice : std::vector<std::string>(absl::StrSplit(value, '|'))) {
    const size_t dots = choice.find("..");
    const std::optional<uint64_t> low = ParseValue(kind, choice.substr(0, dots));
    const std::optional<uint64_t> high =
        dots == std::string::npos ? low : ParseValue(kind, choice.substr(dots + 2));
    if (!low || !high) {
      return InvalidArgumentError(
          StrCat(field, " must be ", Allowed(kind), ", not '", choice, "'"));
    }
    const uint64_t bias = kind.form == Form::kPsn ? kHalfPsnSpace : 0;
    if (*low + bias > *high + bias) {
      return InvalidArgumentError(StrCat("the range ", choice, " must start at its lower end"));
    }
    pattern.fields[field].push_back({*low, *high});
  }
  return absl::OkStatus();
}

std::string DescribeData(const Data& data) {
  constexpr size_t kMaxRuns = 16;
  std::vector<std::string> runs;
  auto run = data.begin();
  while (run != data.end() && runs.size() < kMaxRuns) {
    const uint8_t value = *run;
    const auto end = std::find_if(run, data.end(), [value](uint8_t byte) { return byte != value; });
    runs.push_back(StrCat(end - run, "*",
                          absl::ascii_isalpha(value) ? std::string(1, static_cast<char>(value))
                                                     : StrCat(int{value})));
    run = end;
  }
  if (run != data.end()) runs.push_back(StrCat("... (", data.size(), " bytes in all)"));
  return data.empty() ? "none" : absl::StrJoin(runs, ",");
}

std::string Observation::ToString() const {
  std::string text = name;
  for (const auto& [field, value] : fields) {
    absl::StrAppend(&text, " ", field == name ? "" : field + "=",
                    DescribeValue(KindOf(field), value));
  }
  return data.empty() ? text : StrCat(text, " data=", DescribeData(data));
}

uint64_t Pattern::Get(const std::string& field, uint64_t otherwise) const {
  const auto found = fields.find(field);
  return found == fields.end() ? otherwise : found->second.front().low;
}

bool Pattern::Matches(const Observation& observation) const {
  if (name != observation.name || (data && *data != observation.data)) return false;
  return std::ranges::all_of(fields, [&observation](const auto& field) {
    if (field.first == "after") return true;  // The runner keeps the time.
    const auto seen = std::ranges::find_if(
        observation.fields, [&field](const auto& other) { return other.first == field.first; });
    return seen != observation.fields.end() &&
           std::ranges::any_of(field.second, [&seen](const Range& range) {
             return seen->second - range.low <= range.high - range.low;
           });
  });
}

}  // namespace uroce::conform

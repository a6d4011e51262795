#include "faults/language.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "roce/cm/messages.h"
#include "roce/nearest_word.h"
#include "roce/queues/completion.h"
#include "roce/units.h"

namespace uroce::faults {
namespace {

using absl::StrCat;
using enum FaultKind;
using std::string;
using Words = std::vector<string>;

constexpr roce::Duration kMaxTime = std::chrono::hours(24 * 365);
constexpr roce::Duration kMinPeriod = std::chrono::milliseconds(1);
constexpr double kMinRate = 1e4;
constexpr double kMaxRate = 1e13;
constexpr uint64_t kMaxQueueBytes = uint64_t{64} << 20;
constexpr uint64_t kMaxBurst = 1'000'000;
constexpr uint64_t kMaxDeviceIndex = 15;
constexpr int kMaxCallFaults = 16;  // What one notice to a process holds.

constexpr char kVerbs[] =
    "advise_mr alloc_dm alloc_mw alloc_null_mr alloc_parent_domain alloc_pd alloc_td attach_mcast "
    "bind_mw close_xrcd create_ah create_cq create_qp create_srq dealloc_mw dealloc_pd dealloc_td "
    "dereg_mr destroy_ah destroy_cq destroy_qp destroy_srq detach_mcast free_dm get_srq_num "
    "memcpy_from_dm memcpy_to_dm modify_qp modify_srq open_device open_qp open_xrcd post_recv "
    "post_send post_srq_recv query_device query_port query_qp query_rt_values query_srq reg_dm_mr "
    "reg_dmabuf_mr reg_mr req_notify_cq rereg_mr resize_cq wr_complete "
    "create_comp_channel get_cq_event poll_cq "
    "rdma_accept rdma_bind_addr rdma_connect rdma_create_event_channel rdma_create_id "
    "rdma_destroy_id rdma_disconnect rdma_get_cm_event rdma_init_qp_attr rdma_join_multicast "
    "rdma_leave_multicast rdma_listen rdma_migrate_id rdma_notify rdma_reject rdma_resolve_addr "
    "rdma_resolve_route rdma_set_option";

// From kCmClass on, in the order of their attributes.
constexpr const char* kCmNames[kPacketClasses - kCmClass] = {
    "cm",     "cm-req",  "cm-mra",  "cm-rej",      "cm-rep",
    "cm-rtu", "cm-dreq", "cm-drep", "cm-sidr-req", "cm-sidr-rep"};

// Each reader of a value returns what is wrong with it, or nothing.

string Unknown(const char* what, const string& word, const Words& known) {
  const string nearest = roce::NearestWord(word, known);
  string text = StrCat("unknown ", what, " '", word, "': the nearest is '", nearest, "'");
  // A word that is far from all is no slip of the finger.
  if (2 * roce::EditDistance(word, nearest) <= nearest.size() + 1) return text;
  return StrCat(text, " of ", absl::StrJoin(known, ", "));
}

template <typename Value>
string Choose(const char* what, const string& word, const std::map<string, Value>& choices,
              Value& value) {
  Words known;
  for (const auto& [name, choice] : choices) {
    known.push_back(name);
    if (absl::AsciiStrToLower(name) != absl::AsciiStrToLower(word)) continue;
    value = choice;
    return "";
  }
  return Unknown(what, word, known);
}

// Stores a quantity from `least` to `most`, which `span` puts into words.
template <typename Value, typename Field>
string Keep(const roce::Parsed<Value>& parsed, const string& text, Value least, Value most,
            const char* span, Field& field) {
  if (!parsed.ok()) return parsed.error;
  if (parsed.value < least || parsed.value > most) return StrCat("'", text, "' is not from ", span);
  field = parsed.value;
  return "";
}

string ReadProbability(const string& text, Fault& fault) {
  const roce::Parsed<double> share = roce::ParseShare(text);
  if (!share.ok()) {
    return StrCat("'", text, "' is not a probability: give 0% to 100%, or 0 to 1, as in loss=5%");
  }
  fault.probability = share.value;
  return "";
}

string ReadDelay(const string& text, Fault& fault) {
  if (Keep(roce::ParseDuration(text), text, {}, kMaxDelay, "", fault.time).empty()) return "";
  return StrCat("'", text, "' is not a delay: give 0 to 1s with a unit, such as 500us or 2ms");
}

template <auto kField>
string ReadTime(const string& text, Fault& fault) {
  return Keep(roce::ParseDuration(text), text, {}, kMaxTime, "0 to a year",
              fault.limits.window.*kField);
}

template <auto kField>
string ReadSize(const string& text, Fault& fault) {
  return Keep(roce::ParseBytes(text), text, {}, kMaxQueueBytes, "0 to 64MiB", fault.*kField);
}

string ReadRate(const string& text, Fault& fault) {
  return Keep(roce::ParseRate(text), text, kMinRate, kMaxRate, "10k to 10T bit/s",
              fault.bits_per_second);
}

std::optional<uint64_t> WholeNumber(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const int base = absl::ConsumePrefix(&text, "0x") ? 16 : 10;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

string ReadBurst(const string& text, Fault& fault) {
  fault.burst = WholeNumber(text).value_or(0);
  if (fault.burst >= 1 && fault.burst <= kMaxBurst) return "";
  return StrCat("'", text, "' is not a number of packets from 1 to ", kMaxBurst);
}

template <auto kField, uint64_t kLeast, uint64_t kMost = UINT64_MAX>
string ReadRange(const string& text, Fault& fault) {
  const size_t dash = text.find('-');
  const std::optional<uint64_t> first = WholeNumber(text.substr(0, dash));
  std::optional<uint64_t> last = first;
  if (dash != string::npos) last = text.ends_with('-') ? kMost : WholeNumber(text.substr(dash + 1));
  if (!first || !last || *first < kLeast || *first > *last || *last > kMost) {
    return StrCat("'", text, "' is not a number from ", kLeast,
                  kMost == UINT64_MAX ? " up" : StrCat(" to ", kMost),
                  ", or a range of them such as 3-5 or 3-");
  }
  (fault.limits.*kField).push_back({*first, *last});
  return "";
}

string ReadDevice(const string& text, Fault& fault) {
  return ReadRange<&FaultLimits::devices, 0, kMaxDeviceIndex>(
      string(absl::StripPrefix(text, "uroce")), fault);
}

string ReadHost(const string& text, Fault& fault) {
  return ReadRange<&FaultLimits::hosts, 1>(absl::StrReplaceAll(text, {{"host", ""}}), fault);
}

string ReadDirection(const string& text, Fault& fault) {
  using enum Direction;
  return Choose<Direction>("direction", text, {{"tx", kTx}, {"rx", kRx}, {"both", kBoth}},
                           fault.limits.direction);
}

const char* GroupOf(roce::Message message) {
  switch (message) {
    case roce::Message::kSend:
      return "send";
    case roce::Message::kWrite:
      return "write";
    case roce::Message::kRead:
      return "read";
    case roce::Message::kReadResponse:
      return "read-response";
    case roce::Message::kCompareSwap:
    case roce::Message::kFetchAdd:
      return "atomic";
    case roce::Message::kAcknowledge:
      return "ack";
    case roce::Message::kAtomicAcknowledge:
      return "atomic-ack";
    default:
      return nullptr;
  }
}

std::map<string, PacketClasses> OperationNames() {
  std::map<string, PacketClasses> names;
  for (size_t opcode = 0; opcode < roce::kOpcodes.size(); ++opcode) {
    const roce::OpcodeInfo& info = roce::kOpcodes[opcode];
    if (info.message == roce::Message::kUnknown || opcode == roce::kCnpOpcode) continue;
    names[NameOfClass(opcode)].set(opcode);
    names[info.Has(roce::kResponse) ? "response" : "request"].set(opcode);
    if (const char* group = GroupOf(info.message)) names[group].set(opcode);
  }
  names["response"].set(kNakClass).set(kRnrNakClass);
  for (size_t other = kNakClass; other < kPacketClasses; ++other) {
    names[NameOfClass(other)].set(other);
    if (other > kCmClass) names["cm"].set(other);
  }
  names["cnp"].set(roce::kCnpOpcode);
  return names;
}

string ReadOperation(const string& text, Fault& fault) {
  PacketClasses classes;
  string problem =
      Choose("operation", absl::StrReplaceAll(text, {{"_", "-"}}), OperationNames(), classes);
  fault.limits.classes |= classes;
  return problem;
}

string ReadProcess(const string& text, Fault& fault) {
  fault.limits.processes.push_back(text.substr(text.rfind('/') + 1));
  return fault.limits.processes.back().empty() ? "give a program's name or a pid" : "";
}

string ReadAddress(const string& text, Fault& fault) {
  const std::optional<roce::Gid> address = roce::Gid::Parse(text);
  if (!address) return StrCat("'", text, "' is not an IPv4 or IPv6 address");
  fault.limits.addresses.push_back(*address);
  return "";
}

string ReadVerb(const string& text, Fault& fault) {
  const Words verbs = absl::StrSplit(kVerbs, ' ');
  fault.verb = string(absl::StripSuffix(absl::StripPrefix(text, "ibv_"), "_ex"));
  if (fault.kind == kFailVerb) fault.error = ENOMEM;
  return std::ranges::count(verbs, fault.verb) > 0 ? "" : Unknown("verb", fault.verb, verbs);
}

string ReadSite(const string& text, Fault& fault) {
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), fault.limits.site, 16);
  if (error == std::errc() && *end == '\0' && fault.limits.site != 0) return "";
  return StrCat("'", text, "' is not a site: give the hex digits that `uroce explore` has printed");
}

string ReadStatus(const string& text, Fault& fault) {
  using enum roce::WorkStatus;
  std::map<string, int> names;
  for (const roce::WorkStatus status :
       {kLocalLength, kLocalQpOperation, kLocalProtection, kBadResponse, kRemoteInvalidRequest,
        kRemoteAccess, kRemoteOperation, kRetryExceeded, kRnrRetryExceeded}) {
    names[string(roce::NameOf(status))] = static_cast<int>(status);
  }
  return Choose("status", string(absl::StripPrefix(text, "IBV_WC_")), names, fault.error);
}

// Returns why the fault cannot act on its call, or nothing.
string CheckCall(const Fault& fault) {
  if (fault.verb.empty()) {
    if (!fault.ActsOnACall()) return "";
    return StrCat(NameOf(fault.kind), " needs a call to strike at, as in at=post_send");
  }
  if (fault.kind != kStatus || fault.verb == "post_send" || fault.verb == "wr_complete") return "";
  if (fault.verb != "post_recv") return "status goes with at=post_send, wr_complete or post_recv";
  const auto status = static_cast<roce::WorkStatus>(fault.error);
  return status == roce::WorkStatus::kLocalLength || status == roce::WorkStatus::kLocalProtection
             ? ""
             : "the status of a receive is LOC_LEN_ERR or LOC_PROT_ERR";
}

string ReadErrno(const string& text, Fault& fault) {
  const std::map<string, int> names = {{"EACCES", EACCES},
                                       {"EADDRINUSE", EADDRINUSE},
                                       {"EADDRNOTAVAIL", EADDRNOTAVAIL},
                                       {"EAGAIN", EAGAIN},
                                       {"EBUSY", EBUSY},
                                       {"EFAULT", EFAULT},
                                       {"EINTR", EINTR},
                                       {"EINVAL", EINVAL},
                                       {"EIO", EIO},
                                       {"EMFILE", EMFILE},
                                       {"ENODEV", ENODEV},
                                       {"ENOENT", ENOENT},
                                       {"ENOMEM", ENOMEM},
                                       {"ENOSPC", ENOSPC},
                                       {"ENOSYS", ENOSYS},
                                       {"EOPNOTSUPP", EOPNOTSUPP},
                                       {"EPERM", EPERM},
                                       {"ETIMEDOUT", ETIMEDOUT},
                                       {"ENETUNREACH", ENETUNREACH},
                                       {"EHOSTUNREACH", EHOSTUNREACH}};
  return Choose("errno", text, names, fault.error);
}

template <typename... Kinds>
constexpr uint32_t SetOf(Kinds... kinds) {
  return ((1U << static_cast<unsigned>(kinds)) | ...);
}
constexpr uint32_t kAll = (1U << kFaultKinds) - 1;
constexpr uint32_t kOnCalls = SetOf(kStatus, kPause, kKill, kFailVerb);
constexpr uint32_t kOnFrames = kAll & ~kOnCalls & ~SetOf(kLinkDown, kPowerOff);
constexpr uint32_t kByChance = SetOf(kLoss, kDuplicate, kReorder, kCorrupt, kEcn, kRnr);

struct Word {
  enum Value : uint8_t { kNone, kOptional, kOne, kList };

  const char* name;
  Value value;
  string (*read)(const string& text, Fault& fault);
  const char* example = "";
  uint32_t goes_with = 0;     // For a word that is no fault itself.
  bool is_limit = false;      // It has to suit each fault of its spec, and not just one.
  bool limits_calls = false;  // So it goes with any fault that has `at`.
};

// The faults come first, in the order of FaultKind.
constexpr Word kWords[] = {
    {"loss", Word::kOptional, ReadProbability, "1%"},
    {"duplicate", Word::kOptional, ReadProbability, "1%"},
    {"reorder", Word::kOptional, ReadProbability, "1%"},
    {"corrupt", Word::kOptional, ReadProbability, "1%"},
    {"delay", Word::kOne, ReadDelay, "2ms"},
    {"jitter", Word::kOne, ReadDelay, "500us"},
    {"rate", Word::kOne, ReadRate, "1G"},
    {"ecn", Word::kOptional, ReadProbability, "10%"},
    {"blackhole", Word::kOne, ReadSize<&Fault::largest_bytes>, "1500"},
    {"partition", Word::kNone, nullptr},
    {"link-down", Word::kNone, nullptr},
    {"power-off", Word::kNone, nullptr},
    {"rnr", Word::kOptional, ReadProbability, "10%"},
    {"qp-error", Word::kOptional, ReadProbability, "0.1%"},
    {"fatal", Word::kOptional, ReadProbability, "0.1%"},
    {"status", Word::kOne, ReadStatus, "RETRY_EXC_ERR"},
    {"pause", Word::kOne, ReadDelay, "50ms"},
    {"kill", Word::kNone, nullptr},
    {"fail", Word::kOne, ReadVerb, "reg_mr"},

    {"burst", Word::kOne, ReadBurst, "8", kByChance},
    {"by", Word::kOne, ReadDelay, "1ms", SetOf(kReorder, kDuplicate)},
    {"queue", Word::kOne, ReadSize<&Fault::queue_bytes>, "256KiB", SetOf(kRate)},
    {"mark", Word::kOne, ReadSize<&Fault::mark_bytes>, "64KiB", SetOf(kRate)},
    {"errno", Word::kOne, ReadErrno, "EINVAL", SetOf(kFailVerb)},

    {"dir", Word::kOne, ReadDirection, "tx", kOnFrames, true},
    {"op", Word::kList, ReadOperation, "ack", kOnFrames, true},
    {"process", Word::kList, ReadProcess, "server", kAll & ~SetOf(kLinkDown, kPowerOff), true,
     true},
    {"qp", Word::kList, ReadRange<&FaultLimits::qps, 1, roce::kMulticastQp>, "18", kOnFrames, true},
    {"ip", Word::kList, ReadAddress, "192.0.2.7", kOnFrames, true},
    {"device", Word::kList, ReadDevice, "1", kAll & ~kOnCalls & ~SetOf(kPowerOff), true},
    {"host", Word::kList, ReadHost, "2", kAll, true},
    {"packet", Word::kList, ReadRange<&FaultLimits::packets, 1>, "3", kOnFrames, true},
    {"retry", Word::kList, ReadRange<&FaultLimits::retries, 0>, "1", kOnFrames, true},
    {"at", Word::kOne, ReadVerb, "post_send", kAll & ~SetOf(kFailVerb), true},
    {"call", Word::kList, ReadRange<&FaultLimits::calls, 1>, "3", kOnCalls, true, true},
    {"site", Word::kOne, ReadSite, "5f3a90c2", kOnCalls, true, true},
    {"after", Word::kOne, ReadTime<&Window::after>, "2s", kAll, true},
    {"for", Word::kOne, ReadTime<&Window::length>, "100ms", kAll, true},
    {"every", Word::kOne, ReadTime<&Window::period>, "1s", kAll, true},
};

Words NamesOf(std::span<const Word> words) {
  Words names;
  for (const Word& word : words) names.emplace_back(word.name);
  return names;
}

// What stands between two commas.
struct Item {
  const Word* word;
  std::optional<string> value;
  size_t column;

  bool IsFault() const { return word->goes_with == 0; }

  string ApplyTo(Fault& fault) const {
    if (word->value == Word::kNone) return value ? StrCat(word->name, " takes no value") : "";
    if (word->value == Word::kOptional && !value) return "";
    if (value.value_or("").empty()) {
      return StrCat(word->name, " needs a value, as in ", word->name, "=", word->example);
    }
    if (word->value != Word::kList) return word->read(*value, fault);
    const Words parts = absl::StrSplit(*value, '+');
    if (parts.size() > kMaxRanges) return StrCat("give at most ", kMaxRanges, " values");
    for (const string& part : parts) {
      string problem = word->read(string(absl::StripAsciiWhitespace(part)), fault);
      if (!problem.empty()) return problem;
    }
    return "";
  }
};

class SpecParser {
 public:
  explicit SpecParser(const string& spec) : spec_(spec) {}

  absl::Status AddTo(Faults& faults) {
    if (absl::Status status = Split(); !status.ok()) return status;
    uint32_t kinds = 0;
    for (const Item& item : items_) kinds |= item.IsFault() ? SetOf(item.word - kWords) : 0;
    if (kinds == 0) return Error(1, "it has no fault: begin with one, as in rate=1G,queue=64K");
    for (const Item& item : items_) {
      if (absl::Status status = item.IsFault() ? Add(item, faults) : CheckSuits(item, kinds);
          !status.ok()) {
        return status;
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Error(size_t column, const string& problem) const {
    return absl::InvalidArgumentError(StrCat("'", spec_, "', column ", column, ": ", problem));
  }

  absl::Status Split() {
    if (const auto odd = std::ranges::find_if(spec_, absl::ascii_iscntrl); odd != spec_.end()) {
      return Error(odd - spec_.begin() + 1, "a control character: separate the words with commas");
    }
    for (absl::string_view text : absl::StrSplit(spec_, ',')) {
      text = absl::StripAsciiWhitespace(text);
      if (text.empty()) continue;
      const size_t column = text.data() - spec_.data() + 1;
      const size_t equals = text.find('=');
      const string typed(absl::StripAsciiWhitespace(text.substr(0, equals)));
      const string name = absl::StrReplaceAll(absl::AsciiStrToLower(typed), {{"_", "-"}});
      const Word* word = std::ranges::find(kWords, name, &Word::name);
      if (word == std::end(kWords)) return Error(column, DescribeUnknown(typed));
      if (std::ranges::count(items_, word, &Item::word) > 0) {
        const char* cure = word->value == Word::kList ? "join its values with +" : "keep one";
        return Error(column, StrCat(name, " is given twice: ", cure));
      }
      items_.push_back({word, std::nullopt, column});
      if (equals == string::npos) continue;
      items_.back().value = string(absl::StripAsciiWhitespace(text.substr(equals + 1)));
    }
    return items_.empty() ? Error(1, "it is empty: give a fault, such as loss=1%")
                          : absl::OkStatus();
  }

  string DescribeUnknown(const string& typed) const {
    if (!items_.empty() && items_.back().value && absl::ascii_isdigit(typed[0])) {
      return StrCat("a comma ends the value of ", items_.back().word->name,
                    ": write decimals with a point, and join several values with +");
    }
    if (!items_.empty()) return Unknown("word", typed, NamesOf(kWords));
    return Unknown("fault", typed, NamesOf({kWords, kFaultKinds}));
  }

  uint32_t KindsFor(const Word& word) const {
    const auto is_at = [](const Item& item) { return item.word->name == std::string_view("at"); };
    return word.limits_calls && std::ranges::any_of(items_, is_at) ? kAll : word.goes_with;
  }

  absl::Status CheckSuits(const Item& item, uint32_t kinds) const {
    const uint32_t unsuited = kinds & ~KindsFor(*item.word);
    if (item.word->is_limit ? unsuited == 0 : unsuited != kinds) return absl::OkStatus();
    return Error(item.column,
                 StrCat(item.word->name, " does not go with ", kWords[__builtin_ctz(unsuited)].name,
                        item.word->limits_calls ? ", unless at= names a call" : ""));
  }

  absl::Status Add(const Item& named, Faults& faults) const {
    Fault fault{{.kind = static_cast<FaultKind>(named.word - kWords)}, {}, spec_};
    if (fault.kind == kDuplicate) fault.time = {};
    if (const string problem = named.ApplyTo(fault); !problem.empty()) {
      return Error(named.column, problem);
    }
    for (const Item& item : items_) {
      if ((KindsFor(*item.word) & SetOf(fault.kind)) == 0) continue;
      if (const string problem = item.ApplyTo(fault); !problem.empty()) {
        return Error(item.column, problem);
      }
    }
    if (fault.kind == kPowerOff && fault.limits.hosts.empty() && fault.verb.empty()) {
      return Error(named.column, "power-off needs a host, as in power-off,host=2");
    }
    if (const string problem = CheckCall(fault); !problem.empty()) {
      return Error(named.column, problem);
    }
    const Window& window = fault.limits.window;
    if (window.period &&
        (*window.period < kMinPeriod || window.length.value_or(*window.period) >= *window.period)) {
      const auto every = std::ranges::find(items_, std::end(kWords) - 1, &Item::word);
      return Error(every->column,
                   "every is at least 1ms and needs a shorter for, as in for=100ms,every=1s");
    }
    for (const Fault& other : faults) {
      if (other.kind != fault.kind || other.limits != fault.limits || other.verb != fault.verb) {
        continue;
      }
      return Error(named.column, StrCat(NameOf(fault.kind), " is given twice, also in '",
                                        other.spec, "': keep one, or give them other limits"));
    }
    const auto has_call = [](const Fault& any) { return !any.verb.empty(); };
    if (has_call(fault) && std::ranges::count_if(faults, has_call) == kMaxCallFaults) {
      return Error(named.column, StrCat("give at most ", kMaxCallFaults, " of fail and at"));
    }
    faults.push_back(std::move(fault));
    return absl::OkStatus();
  }

  const string& spec_;
  std::vector<Item> items_;
};

}  // namespace

const char* NameOf(FaultKind kind) { return kWords[static_cast<size_t>(kind)].name; }

bool Window::IsOpen(roce::Duration age) const {
  if (age < after) return false;
  return !length || (period ? (age - after) % *period : age - after) < *length;
}

std::optional<roce::Duration> Window::NextChange(roce::Duration age) const {
  if (age < after) return after;
  if (!length) return std::nullopt;
  const roce::Duration opened = period ? age - (age - after) % *period : after;
  if (age < opened + *length) return opened + *length;
  return period ? std::optional(opened + *period) : std::nullopt;
}

size_t ClassOf(const roce::Headers& headers) {
  if (headers.destination_qp == roce::kManagementQp) return kCmClass;
  if (headers.info().message != roce::Message::kAcknowledge) return headers.opcode;
  const roce::AckKind kind = roce::AckKindOf(headers.syndrome);
  if (kind == roce::AckKind::kAck) return headers.opcode;
  return kind == roce::AckKind::kRnrNak ? kRnrNakClass : kNakClass;
}

size_t ExactClassOf(const roce::Packet& packet) {
  constexpr size_t kAttributeAt = 16;
  const size_t packet_class = ClassOf(packet);
  if (packet_class != kCmClass || packet.payload.size() < roce::cm::kMadBytes) return packet_class;
  const size_t message = roce::Load16(&packet.payload[kAttributeAt]) - roce::cm::Req::kAttribute;
  return message < std::size(kCmNames) - 1 ? kCmClass + 1 + message : packet_class;
}

string NameOfClass(size_t packet_class) {
  if (packet_class >= kCmClass) return kCmNames[packet_class - kCmClass];
  if (packet_class >= kNakClass) return packet_class == kNakClass ? "nak" : "rnr-nak";
  const string name(roce::kOpcodes[packet_class].name);
  return absl::StrReplaceAll(absl::AsciiStrToLower(name), {{"_", "-"}});
}

absl::StatusOr<Faults> ParseFaults(std::span<const string> specs) {
  Faults faults;
  for (const string& spec : specs) {
    if (absl::Status status = SpecParser(spec).AddTo(faults); !status.ok()) return status;
  }
  std::ranges::stable_sort(faults, {}, &Fault::kind);
  return faults;
}

absl::Status CheckHosts(const Faults& faults, uint32_t hosts, uint32_t devices_per_host) {
  for (const Fault& fault : faults) {
    for (const Range& range : fault.limits.devices) {
      if (hosts == 0 || range.first < devices_per_host) continue;
      return absl::InvalidArgumentError(StrCat("'", fault.spec, "' names uroce", range.first,
                                               ", and a host's last device is uroce",
                                               devices_per_host - 1));
    }
    for (const Range& range : fault.limits.hosts) {
      const uint64_t last = range.last == UINT64_MAX ? range.first : range.last;
      if (last <= hosts) continue;
      return absl::InvalidArgumentError(StrCat("'", fault.spec, "' names host", last, ", and ",
                                               hosts == 0 ? "only a cluster has hosts: see --hosts"
                                                          : StrCat("the last is host", hosts)));
    }
  }
  return absl::OkStatus();
}

}  // namespace uroce::faults

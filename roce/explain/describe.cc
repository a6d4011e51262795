#include "roce/explain/describe.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "roce/explain/device_label.h"
#include "roce/invariant.h"
#include "roce/queues/send_queue.h"
#include "roce/text.h"
#include "roce/transport/host.h"

namespace uroce::roce {
namespace {

std::string NameOfOperation(SendOpcode opcode) {
  return opcode == SendOpcode::kSendInvalidate ? "send with invalidate"
                                               : std::string(InfoOf(opcode).name);
}

const char* NameOfError(AsyncEvent event) {
  if (event == AsyncEvent::kCqError) return "CQ_ERR";
  if (event == AsyncEvent::kQpRequestError) return "QP_REQ_ERR";
  return event == AsyncEvent::kQpAccessError ? "QP_ACCESS_ERR" : "QP_FATAL";
}

struct AccessWords {
  const char* action;
  const char* flag;
};

AccessWords WordsFor(uint64_t access) {
  switch (access) {
    case kLocalRead:
      return {"local read", ""};
    case kLocalWrite:
      return {"local write", "IBV_ACCESS_LOCAL_WRITE"};
    case kRemoteWrite:
      return {"remote write", "IBV_ACCESS_REMOTE_WRITE"};
    case kRemoteRead:
      return {"remote read", "IBV_ACCESS_REMOTE_READ"};
    case kRemoteAtomic:
      return {"atomic", "IBV_ACCESS_REMOTE_ATOMIC"};
    case kWindowBind:
      return {"bind", "IBV_ACCESS_MW_BIND"};
    default:
      return {"flush", "IBV_ACCESS_FLUSH_GLOBAL"};
  }
}

std::string NamesOfAttributes(uint32_t mask) {
  constexpr const char* kNames[] = {"STATE",
                                    "CUR_STATE",
                                    "EN_SQD_ASYNC_NOTIFY",
                                    "ACCESS_FLAGS",
                                    "PKEY_INDEX",
                                    "PORT",
                                    "QKEY",
                                    "AV",
                                    "PATH_MTU",
                                    "TIMEOUT",
                                    "RETRY_CNT",
                                    "RNR_RETRY",
                                    "RQ_PSN",
                                    "MAX_QP_RD_ATOMIC",
                                    "ALT_PATH",
                                    "MIN_RNR_TIMER",
                                    "SQ_PSN",
                                    "MAX_DEST_RD_ATOMIC",
                                    "PATH_MIG_STATE",
                                    "CAP",
                                    "DEST_QPN"};
  std::string names;
  for (; mask != 0; mask &= mask - 1) {
    const auto bit = static_cast<size_t>(std::countr_zero(mask));
    text::StrAppend(&names, names.empty() ? "" : ", ",
                    bit < std::size(kNames) ? text::StrCat("IBV_QP_", kNames[bit])
                                            : text::StrCat("attribute bit ", bit));
  }
  return names;
}

// The name of a number that stands for something, or nothing if it is an amount.
std::optional<std::string> NameIn(std::string_view style, uint64_t number) {
  const auto small = static_cast<uint8_t>(number);
  if (style == "hex") return text::StrCat("0x", text::Hex(number));
  if (style == "device") {
    const std::string host =
        number < kLabelsPerHost ? "" : text::StrCat("host", number / kLabelsPerHost, "/");
    return text::StrCat(host, "uroce", number % kLabelsPerHost);
  }
  if (style == "status") return std::string(NameOf(WorkStatus{small}));
  if (style == "event") return NameOfError(AsyncEvent{small});
  if (style == "state") return std::string(NameOf(QpState{small}));
  if (style == "type") return std::string(NameOf(QpType{small}));
  if (style == "attributes") return NamesOfAttributes(static_cast<uint32_t>(number));
  if (style == "operation") return NameOfOperation(SendOpcode{small});
  if (style == "opcode") return OpcodeName(small);
  if (style == "access") return WordsFor(number).action;
  if (style == "flag") return WordsFor(number).flag;
  if (style == "object") return KeyEntry{.kind = KeyKind{small}}.IsWindow() ? "window" : "MR";
  UROCE_ASSERT(style.empty() || style.find('|') != std::string_view::npos);
  return std::nullopt;
}

// Takes one value off the front. One that is missing counts as zero.
template <typename Value>
Value Take(Bytes& values) {
  if (values.size() < sizeof(Value)) return {};
  return LoadRaw<Value>(std::exchange(values, values.subspan(sizeof(Value))).data());
}

Field TakeField(const Placeholder& place, Bytes& values) {
  const std::string name(place.name);
  if (place.kind() == Placeholder::Kind::kAddress) return {name, Take<Gid>(values).ToString()};
  if (place.kind() == Placeholder::Kind::kText) {
    std::string text(values.begin(), values.end());
    std::ranges::replace_if(
        text, [](unsigned char letter) { return letter < ' '; }, '?');
    return {name, text};
  }
  const auto number = Take<uint64_t>(values);
  if (const std::optional<std::string> text = NameIn(place.style, number)) return {name, *text};
  return {name, number};
}

// An amount with the style "try|tries" is followed by the fitting one of these.
std::string Spell(const Field& field, std::string_view style) {
  const auto* amount = std::get_if<int64_t>(&field.value);
  if (amount == nullptr) return std::get<std::string>(field.value);
  if (style.empty()) return text::StrCat(*amount);
  const size_t bar = style.find('|');
  return text::StrCat(*amount, " ",
                      std::string(*amount == 1 ? style.substr(0, bar) : style.substr(bar + 1)));
}

// Adds the reason's English to the message, and each of its clauses to the details.
void AddReason(const Reason& reason, Explanation& to) {
  for (auto [info, values] : reason.Clauses()) {
    std::string_view english = info->english;
    const bool joins_itself = english.starts_with(' ') || english.starts_with('.');
    if (!to.message.empty() && !to.message.ends_with(' ') && !joins_itself) to.message += ": ";
    Explanation::Detail detail{std::string(info->code())};
    while (!english.empty()) {
      const Placeholder place = Placeholder::TakeFrom(english);
      to.message += place.before;
      if (place.name.empty()) break;
      to.message += Spell(detail.fields.emplace_back(TakeField(place, values)), place.style);
    }
    to.details.push_back(std::move(detail));
  }
}

}  // namespace

std::string Describe(const Reason& reason) {
  Explanation line;
  AddReason(reason, line);
  return line.message;
}

Explanation ExplanationOf(uint32_t qp, const Reason& reason) {
  Explanation line{.message = text::StrCat("QP ", qp), .fields = {{"qp", qp}}};
  AddReason(reason, line);
  UROCE_ASSERT(!line.details.empty());
  const Explanation::Detail& what = line.details.front();
  line.code = what.code;
  line.fields.insert(line.fields.end(), what.fields.begin(), what.fields.end());
  line.details.erase(line.details.begin());
  return line;
}

Explanation ExplanationOfRefusal(const std::string& object, const std::string& verb, int error,
                                 const std::string& why, const Reason& details) {
  const char* known = strerrorname_np(error);
  const std::string error_name = known != nullptr ? known : text::StrCat("errno ", error);
  Explanation line{.code = "verb-refused", .fields = {{"verb", verb}, {"errno", error_name}}};
  if (!object.empty()) line.fields.emplace_back("object", object);
  AddReason(details, line);
  line.message = text::StrCat(object, object.empty() ? "" : ": ", verb, " refused: ", why,
                              line.message, " (", error_name, ")");
  return line;
}

}  // namespace uroce::roce

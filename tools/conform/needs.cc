#include "tools/conform/needs.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "roce/queues/send_queue.h"
#include "roce/transport/qp_attributes.h"
#include "roce/units.h"
#include "tools/conform/management.h"
#include "tools/conform/packets.h"

namespace uroce::conform {
namespace {

uint32_t NeedsOf(const roce::OpcodeInfo& info) {
  using enum roce::Message;
  const uint32_t headers = (info.Has(roce::kImmediate) ? uint32_t{kNeedsImmediate} : 0) |
                           (info.Has(roce::kIeth) ? uint32_t{kNeedsInvalidate} : 0);
  constexpr std::pair<roce::Message, uint32_t> kByMessage[] = {{kSend, kNeedsSend},
                                                               {kWrite, kNeedsWrite},
                                                               {kRead, kNeedsRead},
                                                               {kCompareSwap, kNeedsAtomic},
                                                               {kFetchAdd, kNeedsAtomic},
                                                               {kFlush, kNeedsFlush},
                                                               {kAtomicWrite, kNeedsAtomicWrite}};
  for (const auto& [message, need] : kByMessage) {
    if (message == info.message) return need | headers;
  }
  return 0;
}

uint32_t NeedsOfPost(const Pattern& work) {
  if (work.Get("work") == kReceiveWork) return 0;
  const roce::SendOpcodeInfo& info = InfoOf(static_cast<roce::SendOpcode>(work.Get("work")));
  if (info.local) return kNeedsWindows;
  return kPosted * NeedsOf(roce::kOpcodes[MakeOpcode(roce::Service::kRc, info.only)]);
}

uint32_t NeedsOfStep(const Step& step, uint32_t qp_kind) {
  const Pattern& pattern = step.patterns.front();
  const uint32_t window = pattern.Get("region") == kWindow ? uint32_t{kNeedsWindows} : 0;
  if (step.action == Action::kManage || IsManagementName(pattern.name)) return kNeedsCm;
  if (step.action == Action::kArm) return kNeedsSrq;
  if (step.action == Action::kPost) return NeedsOfPost(pattern) | window;
  if (step.action == Action::kExpectPacket && pattern.name == "CNP") return kNeedsCnp;
  // With another opcode, the name only says how the packet is laid out.
  if (step.action != Action::kInject || pattern.fields.contains("opcode_byte")) return 0;
  return NeedsOf(roce::kOpcodes[*OpcodeNamed(pattern.name, qp_kind)]) | window;
}

// Where the last range of the buffer ends that the step names.
uint64_t ReachOf(const Step& step) {
  const Pattern& pattern = step.patterns.front();
  const uint64_t bytes = pattern.data ? pattern.data->size() : 0;
  if (step.action == Action::kFill || step.action == Action::kExpectMemory)
    return pattern.Get("offset") + bytes;
  if (step.action == Action::kPost) {
    return std::max(pattern.Get("offset") + pattern.Get("length", 8),
                    pattern.Get("offset2") + pattern.Get("length2"));
  }
  if (step.action != Action::kInject) return 0;
  return std::min<uint64_t>(pattern.Get("address"), kBufferBytes) +
         std::max({pattern.Get("length"), bytes, uint64_t{8}});
}

template <typename Predicate>
bool HasStep(const Case& script, Predicate holds) {
  return std::ranges::any_of(
      script.steps, [&](const Step& step) { return holds(step.action, step.patterns.front()); });
}

// Whether it would go otherwise with a larger MTU.
bool DependsOnMtu(const Case& script) {
  return script.sets_mtu || HasStep(script, [&script](Action action, const Pattern& pattern) {
           const bool carries = action == Action::kInject || action == Action::kPost;
           return pattern.name.ends_with("_FIRST") || pattern.name.ends_with("_MIDDLE") ||
                  (carries && pattern.Get("work") != kReceiveWork &&
                   std::max<uint64_t>(pattern.Get("length"),
                                      pattern.data ? pattern.data->size() : 0) > script.setup.mtu);
         });
}

roce::Duration TimeWaitedBy(const Case& script) {
  roce::Duration time = script.setup.timeout != 0 ? roce::TimeoutFromExponent(script.setup.timeout)
                                                  : roce::Duration();
  for (const Step& step : script.steps) {
    time += std::chrono::microseconds(step.patterns.front().Get("for") +
                                      step.patterns.front().Get("after"));
  }
  return time;
}

std::string WhyUnfitForFixedQp(const Case& script, bool alone) {
  using enum Action;
  if (script.sets_attributes || script.setup.kind != kRcQp)
    return "it needs a QP of its own, and so an agent";
  if (HasStep(script, [](Action action, const Pattern& pattern) {
        return action == kPost || action == kModify || action == kManage ||
               action == kExpectEvent ||
               (pattern.Get("region") != kAll && pattern.Get("region") != kStale);
      })) {
    return "it needs an agent, to post work, change the QP, make regions or report events";
  }
  const bool fatal = HasStep(script, [](Action action, const Pattern& pattern) {
    return action == kExpectPacket && pattern.name == "NAK" && pattern.Get("code") != 0;
  });
  return fatal && !alone ? "it ends the connection: run it by itself, with --only" : "";
}

}  // namespace

void NoteNeeds(Case& script) {
  QpSetup& setup = script.setup;
  if (setup.kind != kRcQp)
    setup.needs |= setup.kind == kUcQp ? kNeedsUc : setup.kind == kUdQp ? kNeedsUd : kNeedsXrc;
  for (const Step& step : script.steps) {
    setup.needs |= NeedsOfStep(step, setup.kind);
    setup.reach = std::max(setup.reach,
                           static_cast<uint32_t>(std::min<uint64_t>(ReachOf(step), kBufferBytes)));
  }
  if ((setup.needs & kNeedsFlush) != 0) setup.access |= kFlushAccess;
  // The CM takes it from there.
  if ((setup.needs & kNeedsCm) != 0) setup.state = static_cast<uint32_t>(roce::QpState::kInit);
}

std::string WhyUnfit(const Case& script, const Device& device, bool alone) {
  if (const uint32_t lacking = script.setup.needs & ~device.supports; lacking != 0) {
    return "the device lacks " + NamesOfNeeds(lacking);
  }
  if (device.mtu != 0 && device.mtu != script.setup.mtu && DependsOnMtu(script)) {
    return absl::StrCat("it needs a path MTU of ", script.setup.mtu);
  }
  if (script.setup.reach > device.region_bytes) {
    return absl::StrCat("it needs a region of ", script.setup.reach, " bytes");
  }
  if (const roce::Duration time = TimeWaitedBy(script); time > device.longest_wait) {
    return absl::StrCat("it waits for ", roce::FormatDuration(time),
                        ", which is over longest_wait");
  }
  return device.fixed ? WhyUnfitForFixedQp(script, alone) : "";
}

}  // namespace uroce::conform

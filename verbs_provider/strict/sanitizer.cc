#include "verbs_provider/strict/sanitizer.h"

#include <sys/syscall.h>

#include <utility>

#include "pmd/ipc/os/clock.h"
#include "roce/text.h"
#include "verbs_provider/process/kept_errno.h"
#include "verbs_provider/strict/process_hooks.h"
#include "verbs_provider/strict/stack.h"
#include "verbs_provider/verbs/qp.h"

namespace uroce::verbs_provider::strict {
namespace {

using namespace std::chrono_literals;

// A flag that has passed its data stays ahead for long enough to be seen, but only now and then.
constexpr roce::Duration kOvertakingPause = 100us;
constexpr roce::Duration kTimeBetweenPauses = 1ms;
// The first few times it waits even for a reader that has no core just now.
constexpr roce::Duration kLongPause = 20ms;
constexpr uint64_t kLongPauses = 4;

struct Unacknowledged {
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
};

Unacknowledged UnacknowledgedBy(Object& object) {
  const uint32_t read = object.async_events_read();
  switch (object.kind()) {
    case Kind::kCq: {
      const auto& cq = static_cast<Cq&>(object);
      return {cq.completion_events_read() - cq.verbs.comp_events_completed,
              read - cq.verbs.async_events_completed};
    }
    case Kind::kQp:
      return {0, read - static_cast<Qp&>(object).base().events_completed};
    case Kind::kSrq:
      return {0, read - static_cast<Srq&>(object).verbs.events_completed};
    default:
      return {};
  }
}

// librdmacm makes one of each domain for all its ids. They outlive the last id if the program then
// holds a list from rdma_get_devices, and freeing that list does not free them.
bool BelongsToRdmaCm(const Object& object, const Stack& created) {
  return (object.kind() == Kind::kPd || object.kind() == Kind::kXrcd) && IsCallOfRdmaCm(created);
}

}  // namespace

Sanitizer* Sanitizer::Of(Runtime& runtime) {
  if (!runtime.attachment().settings.strict) return nullptr;
  Lane& lane = runtime.lanes().first();
  const std::lock_guard lock(lane);
  roce::Memory& memory = lane.adapter().memory();
  if (memory.watcher() == nullptr) memory.Watch(std::make_unique<Sanitizer>(runtime));
  return static_cast<Sanitizer*>(memory.watcher());
}

Sanitizer::Sanitizer(Runtime& runtime)
    : lane_(runtime.lanes().first()),
      dma_(lane_.adapter().memory().dma()),
      books_(*runtime.attachment().keys, runtime.attachment().settings.suppressed),
      held_(dma_),
      noise_(roce::Mix(runtime.attachment().settings.seed.value_or(0))) {
  if (books_.reporter.Applies(Rule::kDistinctKeys)) runtime.attachment().keys->MakeKeysDistinct();
  FollowProcess(*this);
}

Sanitizer::~Sanitizer() { StopFollowingProcess(*this); }

Sanitizer::Record& Sanitizer::RecordOf(void* owner) {
  return records_.at(static_cast<Object*>(static_cast<EventSource*>(owner)));
}

void Sanitizer::OnCreated(Object& object) {
  const Guard guard;
  Record& record = records_[&object];
  record.created = books_.reporter.Here();
  if (object.kind() == Kind::kCq) {
    record.load = {object.Name(), &static_cast<Cq&>(object).queue(), record.created};
  } else if (object.kind() == Kind::kSrq) {
    roce::ReceiveQueue& queue = static_cast<Srq&>(object).queue();
    const roce::CompletionQueue* cq = queue.config().xrc_cq;
    record.receives = std::make_unique<ReceiveLedger>(
        books_, object.Name(), queue, cq != nullptr ? &RecordOf(cq->owner()).load : nullptr);
  } else if (object.kind() == Kind::kQp) {
    WatchQp(object, record);
  }
}

void Sanitizer::WatchQp(Object& object, Record& record) {
  roce::QueuePair* qp = static_cast<Qp&>(object).transport();
  if (qp == nullptr) return;
  const roce::QpConfig& config = qp->config();
  record.sends = std::make_unique<SendLedger>(books_, object.Name(), *qp,
                                              RecordOf(config.send_cq->owner()).load);
  if (config.receive_cq == nullptr) return;
  CqLoad& cq = RecordOf(config.receive_cq->owner()).load;
  if (config.srq == nullptr) {
    record.receives =
        std::make_unique<ReceiveLedger>(books_, object.Name(), qp->receive_queue(), &cq, qp);
  } else {
    record.shared_receives = RecordOf(config.srq->config().owner).receives.get();
    record.shared_receives->Attach(*record.sends, cq);
  }
}

void Sanitizer::OnDestroyed(Object& object) {
  const Guard guard;
  const auto found = records_.find(&object);
  if (found == records_.end()) return;
  if (ReceiveLedger* shared = found->second.shared_receives) shared->Detach(*found->second.sends);
  records_.erase(found);
}

void Sanitizer::OnClosing(Context& context) {
  const Guard guard;
  CheckLeftBehind(context, "its device was closed");
  contexts_.erase(&context);
}

bool Sanitizer::TryToCheckAtExit() {
  const std::unique_lock lock(lane_, std::try_to_lock);
  if (!lock.owns_lock()) return false;
  // A NIC would have sent by now what was posted to be read late.
  if (!contexts_.empty()) lane_.CatchUp();
  for (const Context* context : contexts_) CheckLeftBehind(*context, "the program exited");
  return true;
}

void Sanitizer::CheckLeftBehind(const Context& context, const char* when) {
  std::map<const Stack*, size_t> made_at;
  for (const auto& [id, object] : context.objects()) ++made_at[records_.at(object.get()).created];
  for (const auto& entry : context.objects()) {
    Object& object = *entry.second;
    const Witness created{"created", records_.at(&object).created};
    const auto report_events = [&](uint32_t count, const char* kind, const char* verb) {
      if (static_cast<int32_t>(count) <= 0) return;
      books_.reporter.Report(Rule::kUnacknowledgedEvent, created, {}, [&] {
        return text::StrCat(object.Name(), " had ", count, " ", kind,
                            count == 1 ? " event" : " events", " without ", verb, " when ", when,
                            ". Destroying it would have hung");
      });
    };
    const Unacknowledged events = UnacknowledgedBy(object);
    report_events(events.completion_events, "completion", "ibv_ack_cq_events");
    report_events(events.async_events, "async", "ibv_ack_async_event");
    if (BelongsToRdmaCm(object, *created.stack)) continue;
    books_.reporter.Report(Rule::kLeakedObject, created, {}, [&] {
      const size_t others = made_at[created.stack] - 1;
      return text::StrCat(object.Name(),
                          others > 0 ? text::StrCat(" and ", others, " more like it were") : " was",
                          " not destroyed before ", when);
    });
  }
}

void Sanitizer::OnSendQueueFull(const Object& qp) { records_.at(&qp).sends->OnFull(); }

bool Sanitizer::ReadsLate() {
  return std::exchange(books_.posted_unread_data, false) &&
         books_.reporter.Applies(Rule::kLateReads);
}

// What ibv_poll_cq(3) and 11.4.2.1 leave undefined.
void Sanitizer::AddNoise(ibv_wc& completion) {
  if (!books_.reporter.Applies(Rule::kCompletionNoise)) return;
  const bool failed = completion.status != IBV_WC_SUCCESS;
  const bool datagram = !failed && (completion.wc_flags & IBV_WC_GRH) != 0;
  const bool has_length =
      (completion.opcode & IBV_WC_RECV) != 0 || completion.opcode == IBV_WC_RDMA_READ ||
      completion.opcode == IBV_WC_COMP_SWAP || completion.opcode == IBV_WC_FETCH_ADD;
  const auto noise = static_cast<uint32_t>(Noise());
  if (failed || !has_length) completion.byte_len = noise;
  if (failed || (completion.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) == 0) {
    completion.imm_data = ~noise;
  }
  if (!datagram) {
    completion.src_qp = noise >> 8;
    completion.pkey_index = completion.slid = static_cast<uint16_t>(noise);
    completion.sl = completion.dlid_path_bits = static_cast<uint8_t>(noise >> 28);
  }
  if (failed) {
    completion.opcode = static_cast<ibv_wc_opcode>(noise & 0xFF);
    completion.wc_flags = noise >> 28;
  }
}

void Sanitizer::FillUndefined(roce::MutableBytes bytes) {
  if (!books_.reporter.Applies(Rule::kGrhNoise)) return;
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(Noise());
}

void Sanitizer::OnFreed(const Range& range, const char* event) {
  if (!books_.regions.AnyOverlaps(range)) return;
  const Witness witness{event, books_.reporter.Here()};
  for (auto& [object, record] : records_) {
    if (record.sends != nullptr) record.sends->OnFreed(range, witness);
    if (record.receives != nullptr) record.receives->OnFreed(range, witness);
  }
}

void Sanitizer::OnRegistered(const roce::KeyEntry& region) {
  const Guard guard;
  books_.regions.Add(region);
}

void Sanitizer::OnDeregistered(const roce::KeyEntry& region) {
  const Guard guard;
  books_.regions.Remove(region);
}

void Sanitizer::OnAccess(const roce::Accessor& who, const roce::KeyEntry& entry,
                         const roce::Sge& range, roce::Access access) {
  // Reads, atomics and flushes wait for the writes before them.
  if (access != roce::kRemoteWrite) Settle();
  const bool remote = (access & roce::kRemoteAccess) != 0;
  if (!remote && !Regions::MayBeStale(entry)) return;
  const Guard guard;
  const Range host{entry.HostOf(range.address), range.length};
  books_.regions.CheckFresh(
      entry, host, {}, [&] { return text::StrCat(remote ? "the peer of " : "", "QP ", who.qp); });
  if (!remote) return;
  ++books_.arrivals;
  if (access == roce::kRemoteAtomic) books_.buffers.BeforeNicWrites(host);
}

void Sanitizer::OnOtherKey(const roce::Accessor& who, const roce::KeyEntry& entry,
                           const roce::Sge& range, roce::Access access) {
  if ((access & roce::kRemoteAccess) == 0 || entry.IsWindow()) return;
  const Guard guard;
  books_.reporter.Report(Rule::kLkeyAsRkey, books_.regions.Registered(entry.key), {}, [&] {
    return text::StrCat("the peer of QP ", who.qp, " gives 0x", text::Hex(range.key),
                        " as its rkey, but that is the MR's lkey. Its rkey is 0x",
                        text::Hex(books_.keys.RemoteKeyOf(entry.key)));
  });
}

bool Sanitizer::Place(roce::HostAddress memory, roce::Bytes from, bool relaxed) {
  const roce::Sge write = std::exchange(write_, {});
  const Range range{reinterpret_cast<uintptr_t>(memory.bytes), from.size()};
  {
    const Guard guard;
    ++books_.arrivals;
    books_.buffers.BeforeNicWrites(range);
  }
  if (!relaxed || !books_.reporter.Applies(Rule::kReorderedWrites)) {
    // On PCIe a write without the flag passes no other, relaxed or not.
    Settle();
    return dma_.Place(memory, from.data(), from.size());
  }
  // The report comes first, since the program may not outlive seeing the flag.
  if (write.length > 0 && write.length <= HeldWrites::kMaxFlagBytes && held_.WouldBePassed(range)) {
    ReportOvertaking(write);
  }
  return held_.Place(memory, from);
}

void Sanitizer::ReportOvertaking(const roce::Sge& flag) {
  const roce::KeyEntry* entry = books_.keys.Find(flag.key);
  if (entry == nullptr) return;
  flag_overtook_ = true;
  const Guard guard;
  const Witness registered = books_.regions.Registered(LkeyOfRegion(*entry));
  books_.reporter.Report(Rule::kWriteOvertaken, registered, {}, [&] {
    return text::StrCat("a write of ", Describe({flag.address, flag.length}),
                        " landed before the data written ahead of it, as "
                        "IBV_ACCESS_RELAXED_ORDERING allows. If it is a flag, put it in an MR "
                        "without that, or wait for a receive completion");
  });
}

void Sanitizer::Settle() {
  if (std::exchange(flag_overtook_, false) && lane_.datapath().now() >= next_pause_) {
    // Not nanosleep(), which is a cancellation point.
    const KeptErrno kept;
    const timespec pause = pmd::ToTimespec(pauses_++ < kLongPauses ? kLongPause : kOvertakingPause);
    syscall(SYS_nanosleep, &pause, nullptr);
    next_pause_ = pmd::Now() + kTimeBetweenPauses;
  }
  held_.Settle();
}

}  // namespace uroce::verbs_provider::strict

#include "verbs_provider/verbs/cq.h"

#include <endian.h>

#include "pmd/ipc/os/clock.h"
#include "roce/explain/describe.h"
#include "verbs_provider/calls/journal.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/runtime/polling.h"
#include "verbs_provider/verbs/operations.h"

namespace uroce::verbs_provider {

Cq::Cq(Context& context, uint32_t capacity, const ibv_comp_channel* channel, Pd* parent_domain)
    : VerbsObject(context),
      lane_use_(context.lanes()),
      queue_(capacity, static_cast<EventSource*>(this)),
      events_(channel != nullptr ? context.runtime().EventsOf(channel, channel->fd) : nullptr),
      parent_domain_(parent_domain) {
  verbs.context = context.verbs();
  verbs.handle = id();
  verbs.cqe = static_cast<int>(capacity);
}

void Cq::ShareWith(Lane& lane) {
  lane_use_.ShareWith(lane);
  if (events_ != nullptr) events_->AddLanes(1U << lane.index());
}

template <typename Take>
int Cq::Poll(int most, Take take) {
  const KeptErrno kept;
  auto lock = lane_use_.Lock();
  if (queue_.empty()) PollForCompletions(owner().lanes(), lane_use_, queue_, lock);
  if (queue_.overrun()) [[unlikely]] {
    Say(roce::ExplanationOfRefusal(Name(), "ibv_poll_cq", EOVERFLOW,
                                   "the CQ has overrun, and is of no more use"));
    return -EOVERFLOW;
  }
  int count = 0;
  for (; count < most && !queue_.empty(); ++count) {
    ibv_wc& completion = take(count, queue_.Pop());
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      completion.vendor_err = owner().profile().vendor_err[completion.status];
      NoteBadNews("completion");
    }
    if (Watcher* watcher = owner().watcher()) [[unlikely]] {
      watcher->AddNoise(completion);
    }
  }
  if (count > 0) OnCompletionsTaken(*lock.mutex());
  return count;
}

void Cq::Arm(bool solicited_only) {
  // Without a channel nobody could hear of it.
  if (events_ == nullptr) return;
  const auto lock = lane_use_.Lock();
  const std::vector<Lane*>& lanes = lock.mutex()->group().lanes;
  // What has arrived by now would be in the CQ already on hardware, and raises no event.
  for (Lane* lane : lanes) lane->datapath().Run();
  queue_.Arm(solicited_only);
  lane_use_.SetArmed(true);
  for (Lane* lane : lanes) lane->LetProgramBlock();
}

Object::EventsRead Cq::WithdrawEvents() {
  if (events_ != nullptr) events_->Withdraw(&events_read_);
  return {Object::WithdrawEvents().async, events_read_};
}

void Cq::OnCompletionEvent() {
  lane_use_.SetArmed(false);
  events_->Push({reinterpret_cast<uintptr_t>(&verbs)}, &events_read_);
}

namespace {

static_assert(+roce::kHasGrh == IBV_WC_GRH && +roce::kHasImmediate == IBV_WC_WITH_IMM &&
              +roce::kHasInvalidated == IBV_WC_WITH_INV);
static_assert(static_cast<int>(roce::WorkStatus::kRnrRetryExceeded) == IBV_WC_RNR_RETRY_EXC_ERR);
static_assert(static_cast<int>(roce::CompletionKind::kReceive) == IBV_WC_RECV);

void ToVerbs(const roce::Completion& completion, ibv_wc& wc) {
  // RoCE hardware reports a datagram's network header in place of the service level.
  constexpr uint8_t kIpv6Header = 1;
  constexpr uint8_t kIpv4Header = 2;
  wc = {.wr_id = completion.id,
        .status = static_cast<ibv_wc_status>(completion.status),
        .opcode = static_cast<ibv_wc_opcode>(completion.kind),
        .byte_len = completion.length,
        .qp_num = completion.qp,
        .src_qp = completion.source_qp,
        .wc_flags = completion.flags};
  wc.imm_data = (completion.flags & roce::kHasImmediate) != 0 ? htobe32(completion.immediate_or_key)
                                                              : completion.immediate_or_key;
  if ((completion.flags & roce::kHasGrh) != 0) {
    wc.sl = completion.over_ipv4 ? kIpv4Header : kIpv6Header;
  }
}

// For the verbs that do not enter through kVerb. Returns 0, or the errno of a fault.
[[gnu::cold, gnu::noinline]] int FaultOf(const char* verb) {
  const int error = InjectedFailure(WatchedCall(verb));
  if (error != 0) ReportRefusal("", verb, error);
  return error;
}

int FaultIfWatched(const char* verb) {
  return calls_are_watched.load(std::memory_order_relaxed) ? FaultOf(verb) : 0;
}

int PollCq(ibv_cq* cq, int most, ibv_wc* out) {
  if (const int error = FaultIfWatched("poll_cq"); error != 0) return -error;
  return Unwrap<Cq>(cq).Poll(most, [out](int index, const roce::Completion& completion) -> ibv_wc& {
    ToVerbs(completion, out[index]);
    return out[index];
  });
}

// What the wall clock is ahead of the device's, in nanoseconds. The two run at one rate, so a new
// measurement counts only if it shows that the wall clock has been set.
int64_t WallClockOffset() {
  constexpr int64_t kLeastStep = 1'000'000;
  constexpr int64_t kLongestMeasurement = 100'000;
  static std::atomic<int64_t> known;
  while (true) {
    const int64_t before = pmd::Now().time_since_epoch().count();
    const int64_t wall =
        roce::Duration(std::chrono::system_clock::now().time_since_epoch()).count();
    const int64_t after = pmd::Now().time_since_epoch().count();
    int64_t offset = known.load(std::memory_order_relaxed);
    if (offset > wall - after - kLeastStep && offset < wall - before + kLeastStep) return offset;
    if (after - before < kLongestMeasurement) known.compare_exchange_strong(offset, wall - after);
  }
}

int NextPoll(ibv_cq_ex* verbs) {
  Cq& cq = Unwrap<Cq>(verbs);
  const int count = cq.Poll(1, [&cq](int /*index*/, const roce::Completion& completion) -> ibv_wc& {
    ToVerbs(completion, cq.current);
    // Each lane has its own reading of the clock.
    cq.current_timestamp_ns = std::max(cq.current_timestamp_ns, completion.timestamp_ns);
    return cq.current;
  });
  if (count <= 0) return count == 0 ? ENOENT : -count;
  if (cq.has_wall_clock) {
    // Timestamps are in the wire's time, which a simulator holds back.
    const roce::Time real = pmd::Now();
    const roce::Duration lag =
        real - Context::Of(verbs->context).attachment().board->clock.At(real);
    cq.current_wall_clock_ns = cq.current_timestamp_ns + lag.count() + WallClockOffset();
  }
  verbs->status = cq.current.status;
  verbs->wr_id = cq.current.wr_id;
  return 0;
}

int StartPoll(ibv_cq_ex* verbs, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) {
    Say(roce::ExplanationOfRefusal(Unwrap<Cq>(verbs).Name(), "ibv_start_poll", EINVAL,
                                   "its comp_mask is not 0"));
    return EINVAL;
  }
  if (const int error = FaultIfWatched("poll_cq"); error != 0) return error;
  std::unique_lock batch(Unwrap<Cq>(verbs).batch_mutex);
  const int error = NextPoll(verbs);
  if (error == 0) batch.release();
  return error;
}

template <auto kField, typename Result = std::remove_cvref_t<decltype(ibv_wc{}.*kField)>>
Result ReadField(ibv_cq_ex* cq) {
  return Unwrap<Cq>(cq).current.*kField;
}

void SetExtendedOperations(ibv_cq_ex& cq) {
  cq.start_poll = StartPoll;
  cq.next_poll = NextPoll;
  cq.end_poll = [](ibv_cq_ex* self) { Unwrap<Cq>(self).batch_mutex.unlock(); };
  cq.read_opcode = ReadField<&ibv_wc::opcode>;
  cq.read_vendor_err = ReadField<&ibv_wc::vendor_err>;
  cq.read_byte_len = ReadField<&ibv_wc::byte_len>;
  cq.read_imm_data = [](ibv_cq_ex* self) { return Unwrap<Cq>(self).current.imm_data; };
  cq.read_qp_num = ReadField<&ibv_wc::qp_num>;
  cq.read_src_qp = ReadField<&ibv_wc::src_qp>;
  cq.read_wc_flags = ReadField<&ibv_wc::wc_flags>;
  cq.read_slid = ReadField<&ibv_wc::slid, uint32_t>;
  cq.read_sl = ReadField<&ibv_wc::sl>;
  cq.read_dlid_path_bits = ReadField<&ibv_wc::dlid_path_bits>;
  cq.read_completion_ts = [](ibv_cq_ex* self) -> uint64_t {
    return Unwrap<Cq>(self).current_timestamp_ns;
  };
  cq.read_completion_wallclock_ns = [](ibv_cq_ex* self) -> uint64_t {
    return Unwrap<Cq>(self).current_wall_clock_ns;
  };
}

int CheckCapacity(const Context& context, int64_t capacity) {
  if (capacity < 1) return Refuse(EINVAL, "cqe is ", capacity, ", and must be at least 1");
  return CheckLimit("cqe", capacity, "max_cqe", context.profile().max_cqe);
}

uint32_t FlagsOf(const ibv_cq_init_attr_ex& attributes) {
  return (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? attributes.flags : 0;
}

int CheckCreation(const Context& context, const ibv_cq_init_attr_ex& attributes) {
  constexpr uint64_t kTimestamps =
      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
  const ibv_context* verbs = context.verbs();
  if (CheckCapacity(context, static_cast<int32_t>(attributes.cqe)) != 0 ||
      CheckFlags(EINVAL, "comp_mask", attributes.comp_mask,
                 IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
    return EINVAL;
  }
  if (attributes.comp_vector >= static_cast<uint32_t>(verbs->num_comp_vectors)) {
    return Refuse(EINVAL, "comp_vector is ", static_cast<int32_t>(attributes.comp_vector),
                  ", and the device has the vectors 0 to ", verbs->num_comp_vectors - 1);
  }
  if (attributes.channel != nullptr && attributes.channel->context != verbs) {
    return Refuse(EINVAL, "the completion channel is of another context");
  }
  const uint64_t fields =
      uint64_t{IBV_WC_STANDARD_FLAGS} | (context.profile().completion_timestamps ? kTimestamps : 0);
  if (const uint64_t lacking = attributes.wc_flags & ~fields; lacking != 0) {
    return Probe(EOPNOTSUPP, "wc_flags has the bits 0x", text::Hex(lacking),
                 ", which the device does not support");
  }
  return CheckFlags(EOPNOTSUPP, "flags", FlagsOf(attributes),
                    IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
}

ibv_cq_ex* CreateCqEx(ibv_context* verbs, ibv_cq_init_attr_ex* attributes) {
  Context& context = Context::Of(verbs);
  if (const int error = CheckCreation(context, *attributes); error != 0) return Fail(error);
  const auto lock = context.Lock();
  Pd* parent_domain = nullptr;
  if ((attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) != 0) {
    parent_domain = context.Find<Pd>(attributes->parent_domain);
    if (parent_domain == nullptr || !parent_domain->is_parent()) {
      return Fail(EINVAL, "parent_domain is not from ibv_alloc_parent_domain on this context");
    }
  }
  Cq* cq = context.Create<Cq>(attributes->cqe, attributes->channel, parent_domain);
  if (cq == nullptr) return nullptr;
  if ((FlagsOf(*attributes) & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN) != 0) cq->queue().IgnoreOverruns();
  cq->has_wall_clock = (attributes->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK) != 0;
  SetExtendedOperations(cq->verbs);
  return &cq->verbs;
}

ibv_cq* CreateCq(ibv_context* verbs, int capacity, ibv_comp_channel* channel, int vector) {
  ibv_cq_init_attr_ex attributes{.cqe = static_cast<uint32_t>(capacity),
                                 .channel = channel,
                                 .comp_vector = static_cast<uint32_t>(vector)};
  return reinterpret_cast<ibv_cq*>(CreateCqEx(verbs, &attributes));
}

int ResizeCq(ibv_cq* verbs, int capacity) {
  const Context& context = Context::Of(verbs->context);
  const auto lock = context.Lock();
  Cq* cq = context.Find<Cq>(verbs);
  if (cq == nullptr) return RefuseUnknown("CQ", EINVAL);
  if (const int error = CheckCapacity(context, capacity); error != 0) return error;
  const auto lane_lock = cq->lane_use().Lock();
  if (!cq->queue().Resize(capacity)) {
    return Refuse(EINVAL, "it holds more than ", capacity, " completions: poll them first");
  }
  verbs->cqe = capacity;
  cq->record().size = capacity;
  return 0;
}

int RequestNotification(ibv_cq* cq, int solicited_only) {
  Unwrap<Cq>(cq).Arm(solicited_only != 0);
  return 0;
}

void OnCqEventRead(ibv_cq* cq) {
  const KeptErrno kept;
  const DeferredSignals signals;
  Unwrap<Cq>(cq).events().OnRead();
  OnEventRead();
}

// It does not follow `channel`, whose context the program may have closed.
int AwaitCqEvent(ibv_comp_channel* channel, ibv_cq** cq) {
  const KeptErrno kept;
  if (const int error = FaultIfWatched("get_cq_event"); error != 0) return -error;
  // If the last context closes meanwhile, the runtime ends here.
  const Uncancellable uncancellable;
  const std::shared_ptr<Runtime> runtime = Runtime::Latest();
  const auto events = runtime != nullptr ? runtime->FindEvents(channel) : nullptr;
  uint64_t element = 0;
  const int error =
      events != nullptr ? AwaitEventAwake(runtime->lanes(), *events, element) : EAGAIN;
  if (error == 0) *cq = reinterpret_cast<ibv_cq*>(element);
  return error == EAGAIN ? shim::kReadChannel : -error;
}

}  // namespace

void ProvideCqVerbs(Library& library) {
  library.Provide<"create_cq", CreateCq>();
  library.Provide<"create_cq_ex", CreateCqEx>();
  library.Provide<"resize_cq", ResizeCq>();
  library.Provide<"destroy_cq", Context::Destroy<Cq, ibv_cq>>();
  library.Provide("poll_cq", PollCq);
  library.Provide<"req_notify_cq", RequestNotification>();
  library.Provide("cq_event", OnCqEventRead);
  Shim().await_event = AwaitCqEvent;
  Shim().create_channel = [] { return FaultIfWatched("create_comp_channel"); };
}

}  // namespace uroce::verbs_provider

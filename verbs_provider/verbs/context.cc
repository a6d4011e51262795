#include "verbs_provider/verbs/context.h"

#include <atomic>

#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

// Unique in the process, because a PD's id also tells it from those of other contexts.
std::atomic<uint32_t> last_object_id;

struct KindInfo {
  const char* name;
  const char* limit_name;
  uint32_t pmd::Profile::*limit;
};

// In the order of Kind. Those that no query reports a limit for have that of PDs.
constexpr KindInfo kKinds[] = {{"PD", "max_pd", &pmd::Profile::max_pd},
                               {"thread domain", "limit", &pmd::Profile::max_pd},
                               {"XRC domain", "limit", &pmd::Profile::max_pd},
                               {"MR", "max_mr", &pmd::Profile::max_mr},
                               {"window", "max_mw", &pmd::Profile::max_mw},
                               {"device memory", "limit", &pmd::Profile::max_pd},
                               {"CQ", "max_cq", &pmd::Profile::max_cq},
                               {"SRQ", "max_srq", &pmd::Profile::max_srq},
                               {"QP", "max_qp", &pmd::Profile::max_qp},
                               {"address handle", "max_ah", &pmd::Profile::max_ah}};

}  // namespace

const char* NameOf(Kind kind) { return kKinds[static_cast<size_t>(kind)].name; }

int RefuseInUse(const Object& object) {
  std::string first = "another object";
  size_t users = 0;
  for (const auto& [id, other] : object.owner().objects()) {
    if (other->Uses(object) && users++ == 0) first = other->Name();
  }
  return Refuse(EBUSY, "it is still used by ", first,
                users > 1 ? text::StrCat(" and ", users - 1, " more") : "");
}

Object::Object(Context& context, Kind kind)
    : context_(context), kind_(kind), id_(++last_object_id) {
  ++context_.CountOf(kind_);
}

Object::~Object() {
  --context_.CountOf(kind_);
  UseGid(std::nullopt);
  if (entry_) context_.runtime().resources().Remove(*entry_);
  if (Watcher* watcher = context_.watcher()) watcher->OnDestroyed(*this);
}

std::string Object::Name() const { return text::StrCat(NameOf(kind_), " ", id_); }

void Object::OnAsyncEvent(roce::AsyncEvent event) {
  if (void* element = EventElement()) {
    context_.async_events().Push(
        {reinterpret_cast<uintptr_t>(element), static_cast<uint32_t>(event)}, &async_events_read_);
  }
}

Object::EventsRead Object::WithdrawEvents() {
  context_.async_events().Withdraw(&async_events_read_);
  return {async_events_read_};
}

Context::Context(ibv_context& verbs, uint32_t device, std::shared_ptr<Runtime> runtime,
                 Watcher* watcher)
    : verbs_(verbs),
      device_(device),
      runtime_(std::move(runtime)),
      watcher_(watcher),
      profile_(attachment().settings.nic),
      async_events_(verbs.async_fd, sizeof(EventQueue::Event)) {
  const auto lock = Lock();
  entry_ = runtime_->resources().Add(
      {.kind = pmd::ResourceKind::kContext, .device = static_cast<uint8_t>(device)});
  runtime_->notices().listeners().insert(this);
  NoteMade("context", reinterpret_cast<uintptr_t>(this));
  if (const auto watched = LockIfWatched()) watcher_->OnOpened(*this);
}

Context::~Context() {
  const auto lock = Lock();
  if (watcher_ != nullptr)
    Update(lanes().first(), [this](Datapath&) { watcher_->OnClosing(*this); });
  runtime_->notices().listeners().erase(this);
  NoteFreed("context", reinterpret_cast<uintptr_t>(this));
  runtime_->resources().Remove(entry_);
  // Each pass frees what kept others in use.
  while (!objects_.empty()) {
    for (auto next = objects_.begin(); next != objects_.end();) {
      Object& object = *(next++)->second;
      if (object.InUse() || !object.Close()) continue;
      object.WithdrawEvents();
      Delete(object);
    }
  }
}

int Context::CheckRoomFor(Kind kind) const {
  const KindInfo& info = kKinds[static_cast<size_t>(kind)];
  const uint32_t limit = profile_.*info.limit;
  if (CountOf(kind) < limit) return 0;
  if (limit == 0) return RefuseForProfile(text::StrCat(info.name, "s").c_str());
  return Refuse(ENOMEM, "another ", info.name, " would pass the device's ", info.limit_name, " of ",
                limit);
}

void Context::OnDeviceChanged(uint32_t device, const pmd::DeviceState& before,
                              const pmd::DeviceState& after) {
  if (device != device_) return;
  if (before.link_up != after.link_up) {
    if (!after.link_up) {
      Say({"port-down",
           text::StrCat("PORT_ERR: the link of uroce", device,
                        " has gone down, and its packets are dropped until PORT_ACTIVE"),
           {{"device", text::StrCat("uroce", device)}}});
    }
    async_events_.Push({kPortNumber, after.link_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR},
                       nullptr);
  }
  if (before.gids != after.gids) async_events_.Push({kPortNumber, IBV_EVENT_GID_CHANGE}, nullptr);
}

void Context::OnDeviceFatal() { async_events_.Push({0, IBV_EVENT_DEVICE_FATAL}, nullptr); }

void Context::OnDeviceRemoved() {
  async_events_.End();
  runtime_->EndCompletionEvents();
}

void Context::OnXrcTargetEvent(uint32_t qp, roce::AsyncEvent event) {
  const auto [first, end] = xrc_target_handles_.equal_range(qp);
  for (auto handle = first; handle != end; ++handle) handle->second->OnAsyncEvent(event);
}

}  // namespace uroce::verbs_provider

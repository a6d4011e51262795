#pragma once

#include <cerrno>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>

#include "verbs_provider/runtime/event_queue.h"
#include "verbs_provider/runtime/runtime.h"
#include "verbs_provider/verbs/library.h"
#include "verbs_provider/verbs/verb.h"
#include "verbs_provider/verbs/watcher.h"

namespace uroce::verbs_provider {

inline constexpr uint8_t kPortNumber = 1;

enum class Kind : uint8_t { kPd, kTd, kXrcd, kMr, kMw, kDm, kCq, kSrq, kQp, kAh };

// As in "MR".
const char* NameOf(Kind kind);

// What a verbs handle stands for. The context owns it; it is made and destroyed under the runtime's
// mutex.
class Object : public EventSource {
 public:
  Object(Context& context, Kind kind);
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object() override;

  Context& owner() const { return context_; }
  uint32_t id() const { return id_; }
  Kind kind() const { return kind_; }
  // As in "QP 18".
  virtual std::string Name() const;
  virtual bool InUse() const { return users_ > 0; }
  // Whether this keeps `other` in use. Only explanations ask.
  virtual bool Uses(const Object& /*other*/) const { return false; }
  // An errno if the program has to undo something first that closing the device would undo for it.
  virtual int CheckClose() const { return 0; }
  // The first step of destroying it: from here on nothing reaches it, and no verb finds it. Returns
  // false if it has come into use after all.
  bool Close() { return closed_ || (closed_ = OnClose()); }
  bool closed() const { return closed_; }

  // Objects that have async events override this with the struct that the events point to.
  virtual void* EventElement() { return nullptr; }
  void OnAsyncEvent(roce::AsyncEvent event) override;
  struct EventsRead {
    uint32_t async = 0;
    uint32_t completion = 0;
  };
  // Takes back the events not yet read. Returns how many the program has to acknowledge.
  virtual EventsRead WithdrawEvents();
  uint32_t async_events_read() const { return async_events_read_; }

  // Enters a complete object in the table that the engine reads. See resources.cc.
  void Show();
  uint32_t place() const { return entry_ ? entry_->place : 0; }
  pmd::ResourceRecord& record() const;
  // Keeps this index of the GID table from going to another address, in place of any earlier one.
  void UseGid(std::optional<uint32_t> index);

 private:
  template <typename T>
  friend class Use;

  virtual bool OnClose() { return true; }
  void AddUsers(int change);

  Context& context_;
  const Kind kind_;
  const uint32_t id_;
  uint32_t users_ = 0;
  bool closed_ = false;
  EventQueue::Count async_events_read_ = 0;
  std::optional<SharedResources::Entry> entry_;
  std::optional<uint32_t> gid_slot_;
};

// Keeps an object from being destroyed. It may be null.
template <typename T>
class Use {
 public:
  Use() = default;
  explicit Use(T* object) : object_(object) {
    if (object_ != nullptr) static_cast<Object*>(object_)->AddUsers(1);
  }
  Use(Use&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Use& operator=(Use&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Use() {
    if (object_ != nullptr) static_cast<Object*>(object_)->AddUsers(-1);
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  bool Is(const Object& object) const { return object_ == &object; }

 private:
  T* object_ = nullptr;
};

// An object with the struct that programs see.
template <typename Verbs, Kind kKindValue>
class VerbsObject : public Object, public Padded<Verbs> {
 public:
  using Abi = Padded<Verbs>;
  static constexpr Kind kKind = kKindValue;

  explicit VerbsObject(Context& context) : Object(context, kKind) {}
};

template <typename T>
T& Unwrap(void* verbs) {
  return static_cast<T&>(*static_cast<typename T::Abi*>(verbs));
}

// Returns EBUSY, and names what uses the object. It needs the mutex.
int RefuseInUse(const Object& object);
// Blocks, as the destroying verbs must, until the program has acknowledged the events it has read.
// No lock may be held.
template <typename Verbs>
void AwaitAcknowledgements(Verbs& object, Object::EventsRead read) {
  const auto await = [&object](const uint32_t& acknowledged, uint32_t count) {
    while (static_cast<int32_t>(count - acknowledged) > 0) {
      pthread_cond_wait(&object.cond, &object.mutex);
    }
  };
  pthread_mutex_lock(&object.mutex);
  if constexpr (requires { object.events_completed; }) {
    await(object.events_completed, read.async);
  } else {
    await(object.comp_events_completed, read.completion);
    await(object.async_events_completed, read.async);
  }
  pthread_mutex_unlock(&object.mutex);
}

// An open device.
class Context : private DeviceListener {
 public:
  Context(ibv_context& verbs, uint32_t device, std::shared_ptr<Runtime> runtime, Watcher* watcher);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  // Destroys all that the program has left, as the kernel does.
  ~Context() override;

  static Context& Of(ibv_context* verbs) { return *ContextBlock::Of(verbs)->owner; }

  ibv_context* verbs() const { return &verbs_; }
  const Library& library() const { return Library::Of(verbs_.device); }
  uint32_t device() const { return device_; }
  uint32_t place() const { return entry_.place; }
  Runtime& runtime() const { return *runtime_; }
  Attachment& attachment() const { return runtime_->attachment(); }
  Lanes& lanes() const { return runtime_->lanes(); }
  // Null without --strict.
  Watcher* watcher() const { return watcher_; }
  const pmd::Profile& profile() const { return profile_; }
  EngineClient& engine() const { return attachment().engine; }
  [[nodiscard]] std::unique_lock<Mutex> Lock() const { return std::unique_lock(runtime_->mutex()); }
  EventQueue& async_events() { return async_events_; }

  // All that follows needs the mutex.

  const pmd::DeviceState& device_state() const { return runtime_->notices().device_state(device_); }
  // Lane::Update(), once the engine's notices too have been dealt with.
  template <typename Change>
  void Update(Lane& lane, Change change) const {
    runtime_->notices().Read();
    lane.Update(change);
  }
  // Returns `use(key table)`.
  template <typename Function>
  auto WithKeys(Function use) const {
    const auto watched = LockIfWatched();
    const roce::KeyTable::Hold hold(*attachment().keys);
    return use(*attachment().keys);
  }
  // Returns once no lane is still at a packet that began before a change of the keys.
  void AwaitDmas() const {
    for (const auto& lane : lanes().all()) const std::lock_guard lock(*lane);
  }
  uint64_t& device_memory_used() { return device_memory_used_; }
  std::multimap<uint32_t, Object*>& xrc_target_handles() { return xrc_target_handles_; }

  const std::map<uint32_t, std::unique_ptr<Object>>& objects() const { return objects_; }

  // Returns 0 if the process may have another on this device, or else an errno.
  int CheckRoomFor(Kind kind) const;
  // Returns null with errno set if the device has no room for another.
  template <typename T, typename... Arguments>
  T* Create(Arguments&&... arguments) {
    // Device memory needs no engine, so a forked child can allocate it, as it can on hardware.
    if (attachment().dead() && T::kKind != Kind::kDm) return Fail(EIO);
    if (const int error = CheckRoomFor(T::kKind); error != 0) return Fail(error);
    const auto watched = LockIfWatched();
    auto made = std::make_unique<T>(*this, std::forward<Arguments>(arguments)...);
    T* object = made.get();
    object->Show();
    NoteMade(NameOf(T::kKind), object->id());
    objects_[object->id()] = std::move(made);
    if (watcher_ != nullptr) watcher_->OnCreated(*object);
    return object;
  }
  // It must be closed.
  void Delete(const Object& object) {
    const auto watched = LockIfWatched();
    objects_.erase(object.id());
  }
  // Ends a verb whose new object could not be completed.
  std::nullptr_t Abandon(Object& object, int error) {
    object.Close();
    NoteFreed(NameOf(object.kind()), object.id());
    Delete(object);
    return Fail(error);
  }

  // The object behind a struct that the program passed, or null if this context doesn't know it.
  template <typename T, typename Verbs>
  T* Find(Verbs* passed) const {
    if (passed == nullptr || passed->context != verbs()) return nullptr;
    T* object = &Unwrap<T>(passed);
    if constexpr (requires { passed->handle; }) {
      const auto found = objects_.find(passed->handle);
      if (found == objects_.end() || found->second.get() != object) return nullptr;
    } else if (&object->owner() != this) {
      return nullptr;
    }
    return object->closed() ? nullptr : object;
  }

  // The whole of a verb that destroys an object. It takes the mutex.
  template <typename T, typename Verbs>
  static int Destroy(Verbs* passed) {
    Context& context = Of(passed->context);
    auto lock = context.Lock();
    T* object = context.Find<T>(passed);
    if (object == nullptr) return RefuseUnknown(NameOf(T::kKind));
    if (const int error = object->CheckClose(); error != 0) return error;
    if (object->InUse() || !object->Close()) return RefuseInUse(*object);
    if constexpr (requires { passed->cond; }) {
      const Object::EventsRead read = object->WithdrawEvents();
      lock.unlock();
      AwaitAcknowledgements(*passed, read);
      lock.lock();
    }
    NoteFreed(NameOf(T::kKind), object->id());
    context.Delete(*object);
    return 0;
  }

  // The last QP to come or go was destroyed in RESET, so the program is trying what the device
  // takes.
  bool last_qp_was_unused = false;

 private:
  friend Object;

  std::unique_lock<Lane> LockIfWatched() const {
    return watcher_ != nullptr ? std::unique_lock(lanes().first()) : std::unique_lock<Lane>();
  }
  uint32_t& CountOf(Kind kind) const {
    return runtime_->object_count(device_, static_cast<size_t>(kind));
  }

  void OnDeviceChanged(uint32_t device, const pmd::DeviceState& before,
                       const pmd::DeviceState& after) override;
  void OnDeviceFatal() override;
  void OnDeviceRemoved() override;
  void OnXrcTargetEvent(uint32_t qp, roce::AsyncEvent event) override;

  ibv_context& verbs_;
  const uint32_t device_;
  const std::shared_ptr<Runtime> runtime_;
  Watcher* const watcher_;
  const pmd::Profile& profile_;
  EventQueue async_events_;
  SharedResources::Entry entry_{};
  std::multimap<uint32_t, Object*> xrc_target_handles_;
  std::map<uint32_t, std::unique_ptr<Object>> objects_;
  uint64_t device_memory_used_ = 0;
};

}  // namespace uroce::verbs_provider

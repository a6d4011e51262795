#include "verbs_provider/runtime/runtime.h"

#include <pthread.h>

#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/os/shortage.h"
#include "roce/text.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

// Never destroyed, since a program's threads may go on using verbs while it exits.
struct Registry {
  // It is held while a process attaches, and comes before all other locks.
  Mutex mutex;
  // All but the last are dead, and still have contexts open.
  std::vector<std::weak_ptr<Runtime>> runtimes;
  std::vector<std::shared_ptr<Runtime>> forking;
  // A parent's runtimes, whose threads a child doesn't have and so cannot end.
  std::vector<std::shared_ptr<Runtime>> inherited;

  // Apart from the rest, because ibv_get_cq_event asks for it.
  Mutex latest_mutex;
  std::weak_ptr<Runtime> latest;
};

std::atomic<Registry*> registry;

void BeforeFork() {
  Registry& all = *registry;
  all.mutex.lock();
  for (const std::weak_ptr<Runtime>& entry : all.runtimes) {
    if (std::shared_ptr<Runtime> runtime = entry.lock()) {
      runtime->mutex().lock();
      runtime->lanes().lock();
      all.forking.push_back(std::move(runtime));
    }
  }
  all.latest_mutex.lock();
}

void AfterForkInParent() {
  Registry& all = *registry;
  const auto runtimes = std::exchange(all.forking, {});
  for (const std::shared_ptr<Runtime>& runtime : runtimes) {
    runtime->lanes().unlock();
    runtime->mutex().unlock();
  }
  all.latest_mutex.unlock();
  all.mutex.unlock();
}

void AfterForkInChild() {
  Registry& all = *registry;
  for (const std::shared_ptr<Runtime>& runtime : all.forking) {
    Attachment& attachment = runtime->attachment();
    attachment.failed = attachment.inherited = true;
    // Or the child would hide its parent's death from the engine.
    attachment.engine.Reset();
    attachment.notices.Reset();
    attachment.wire_sender.reset();
    runtime->resources().StopSharing();
    all.inherited.push_back(runtime);
  }
  all.runtimes.clear();
  all.latest.reset();
  Thread::OnForkedChild();
  AfterForkInParent();
}

// A program may exit as soon as it sees a peer's data, while a lane has yet to acknowledge that.
[[gnu::destructor]] void FinishBursts() {
  // A fault's handler may call exit() from inside a verb.
  if (registry == nullptr || ThisThread().deferrals > 0) return;
  const std::shared_ptr<Runtime> runtime = Runtime::Latest();
  if (runtime == nullptr) return;
  for (const auto& lane : runtime->lanes().all()) {
    const std::lock_guard lock(*lane);
    lane->datapath().ReadClock();
    lane->datapath().Transmit();
  }
}

std::string DescribeFailure(int error) {
  switch (error) {
    case ECONNREFUSED:
    case ECONNRESET:
    case EIO:
      return "it does not run for this user in this network namespace. Start the program with "
             "`uroce run`";
    case EPROTO:
      return "it is of another version. Stop it with `uroce down`";
    case ENFILE:
      return "it has no connection or descriptor left";
    case EUSERS:
      return text::StrCat("it serves at most ", pmd::kMaxProcesses - 1, " processes");
    default:
      return pmd::ErrorText(error);
  }
}

bool IsAlive(Runtime& runtime) {
  const std::lock_guard lock(runtime.mutex());
  runtime.notices().Read();
  return !runtime.attachment().dead();
}

}  // namespace

std::shared_ptr<Runtime> Runtime::Acquire() {
  static const int fork_error = [] {
    registry = new Registry;
    return pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
  }();
  const Uncancellable uncancellable;
  Registry& all = *registry;
  const std::lock_guard lock(all.mutex);
  std::erase_if(all.runtimes, [](const auto& entry) { return entry.expired(); });
  std::shared_ptr<Runtime> runtime = Latest();
  if (runtime != nullptr && IsAlive(*runtime)) return runtime;

  const std::string name = pmd::EngineNameFromEnvironment();
  runtime = std::make_shared<Runtime>();
  if (const int error = fork_error != 0 ? fork_error : runtime->Start(name); error != 0) {
    runtime.reset();
    Say({"engine-unusable",
         text::StrCat("cannot use the engine '", name, "': ", DescribeFailure(error))});
    errno = error == ECONNREFUSED || error == ECONNRESET || error == EIO ? ENODEV : error;
    return nullptr;
  }
  all.runtimes.push_back(runtime);
  const std::lock_guard latest_lock(all.latest_mutex);
  all.latest = runtime;
  return runtime;
}

std::shared_ptr<Runtime> Runtime::Latest() {
  Registry* all = registry;
  if (all == nullptr) return nullptr;
  const std::lock_guard lock(all->latest_mutex);
  return all->latest.lock();
}

int Runtime::Start(const std::string& engine_name) {
  const std::lock_guard lock(mutex_);
  int error = attachment_.Attach(engine_name);
  if (error == 0) error = resources_.Share(attachment_.engine);
  if (error == 0) error = lanes_.Open();
  return error == 0 ? notices_.Start() : error;
}

std::shared_ptr<EventQueue> Runtime::EventsOf(const void* channel, int socket) {
  const std::lock_guard lock(channels_mutex_);
  if (std::shared_ptr<EventQueue> events = channels_[channel].lock()) return events;
  std::erase_if(channels_, [](const auto& entry) { return entry.second.expired(); });
  auto events = std::make_shared<EventQueue>(socket, sizeof(EventQueue::Event::element));
  channels_[channel] = events;
  return events;
}

std::shared_ptr<EventQueue> Runtime::FindEvents(const void* channel) {
  const std::lock_guard lock(channels_mutex_);
  const auto found = channels_.find(channel);
  return found != channels_.end() ? found->second.lock() : nullptr;
}

void Runtime::EndCompletionEvents() {
  const std::lock_guard lock(channels_mutex_);
  for (const auto& [channel, entry] : channels_) {
    if (const std::shared_ptr<EventQueue> events = entry.lock()) events->End();
  }
}

}  // namespace uroce::verbs_provider

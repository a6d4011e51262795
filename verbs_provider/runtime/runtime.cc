#include "verbs_provider/runtime/runtime.h"

#include <cstring>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/control/source_digest.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

// Never destroyed, since a program's threads may go on using verbs while it exits.
struct Registry {
  std::mutex mutex;
  // All but the last are dead, and still have contexts open.
  std::vector<std::weak_ptr<Runtime>> runtimes;
  std::vector<std::shared_ptr<Runtime>> forking;
  // A parent's runtimes, whose threads a child doesn't have and so cannot end.
  std::vector<std::shared_ptr<Runtime>> inherited;

  std::shared_ptr<Runtime> Latest() const {
    return runtimes.empty() ? nullptr : runtimes.back().lock();
  }
};

Registry& TheRegistry() {
  static auto* registry = new Registry;
  return *registry;
}

void BeforeFork() {
  Registry& registry = TheRegistry();
  registry.mutex.lock();
  for (const std::weak_ptr<Runtime>& entry : registry.runtimes) {
    if (std::shared_ptr<Runtime> runtime = entry.lock()) {
      runtime->node().mutex().lock();
      registry.forking.push_back(std::move(runtime));
    }
  }
}

void AfterForkInParent() {
  Registry& registry = TheRegistry();
  const auto runtimes = std::exchange(registry.forking, {});
  for (const std::shared_ptr<Runtime>& runtime : runtimes) runtime->node().mutex().unlock();
  registry.mutex.unlock();
}

void AfterForkInChild() {
  Registry& registry = TheRegistry();
  for (const std::shared_ptr<Runtime>& runtime : registry.forking) {
    runtime->node().OnForkedChild();
    registry.inherited.push_back(runtime);
  }
  registry.runtimes.clear();
  AfterForkInParent();
}

int Attach(const std::string& name, Attachment& attachment) {
  using File = pmd::Attach::File;
  if (const int error = pmd::ConnectToEngine(name, attachment.control); error != 0) return error;
  const auto checked = attachment.control.Call(pmd::CheckDigest{}, pmd::kSourceDigest);
  if (checked.error != 0) return checked.error;
  auto answer = attachment.control.Call(pmd::Attach{});
  if (answer.error != 0) return answer.error;
  auto& files = answer.descriptors;
  const pmd::Attach::Reply& terms = attachment.terms = answer.reply;
  if (files.size() != File::kFileCount || terms.slot >= pmd::kMaxProcesses || terms.devices == 0 ||
      terms.devices > pmd::kMaxDevices) {
    return EPROTO;
  }
  std::optional<pmd::Settings> settings = pmd::DeserializeSettings(answer.text);
  if (!settings) return EPROTO;
  attachment.settings = *std::move(settings);
  attachment.board = pmd::SharedMemory(files[File::kBoard]);
  attachment.own_bell = std::move(files[File::kOwnBell]);
  attachment.engine_bell = std::move(files[File::kEngineBell]);
  attachment.uplink = pmd::RingWriter(files[File::kUplink]);
  attachment.downlink = pmd::RingReader(files[File::kDownlink]);
  attachment.notices = pmd::Channel(std::move(files[File::kNotices]));
  if (attachment.board.size() != sizeof(pmd::Board) || !attachment.uplink.valid() ||
      !attachment.downlink.valid()) {
    return ENOMEM;
  }
  for (uint32_t device = 0; device < terms.devices; ++device) {
    const auto state = attachment.control.Call(pmd::QueryDevice{device});
    if (state.error != 0) return state.error;
    attachment.devices.push_back(state.reply);
  }
  return 0;
}

std::string DescribeFailure(int error) {
  switch (error) {
    case ECONNREFUSED:
    case ECONNRESET:
      return "it does not run for this user in this network namespace. Start the program with "
             "`uroce run`";
    case EPROTO:
      return "it is of another version. Stop it with `uroce down`";
    case ENFILE:
      return "it has no connection or descriptor left";
    case EUSERS:
      return absl::StrCat("it serves at most ", pmd::kMaxProcesses - 1, " processes");
    default:
      return std::strerror(error);
  }
}

bool IsAlive(Runtime& runtime) {
  const std::lock_guard lock(runtime.node().mutex());
  runtime.node().ReadNotices();
  runtime.progress().HandOver();
  return !runtime.node().dead();
}

}  // namespace

std::shared_ptr<Runtime> Runtime::Acquire() {
  static const int fork_error = pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
  const Uncancellable uncancellable;
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  std::erase_if(registry.runtimes, [](const auto& entry) { return entry.expired(); });
  std::shared_ptr<Runtime> runtime = registry.Latest();
  if (runtime != nullptr && IsAlive(*runtime)) return runtime;

  const std::string name = pmd::EngineNameFromEnvironment();
  Attachment attachment;
  int error = fork_error != 0 ? fork_error : Attach(name, attachment);
  if (error == 0) {
    runtime = std::make_shared<Runtime>(std::move(attachment));
    error = runtime->progress().Start();
  }
  if (error != 0) {
    runtime.reset();
    Say({"engine-unusable",
         absl::StrCat("cannot use the engine '", name, "': ", DescribeFailure(error))});
    errno = error == ECONNREFUSED || error == ECONNRESET ? ENODEV : error;
    return nullptr;
  }
  registry.runtimes.push_back(runtime);
  return runtime;
}

std::shared_ptr<Runtime> Runtime::Latest() {
  Registry& registry = TheRegistry();
  const std::lock_guard lock(registry.mutex);
  return registry.Latest();
}

std::shared_ptr<EventQueue> Runtime::EventsOf(const void* channel, int socket) {
  if (std::shared_ptr<EventQueue> events = channels_[channel].lock()) return events;
  std::erase_if(channels_, [](const auto& entry) { return entry.second.expired(); });
  auto events = std::make_shared<EventQueue>(socket, sizeof(EventQueue::Event::element));
  channels_[channel] = events;
  return events;
}

EventQueue* Runtime::FindEvents(const void* channel) const {
  const auto found = channels_.find(channel);
  return found != channels_.end() ? found->second.lock().get() : nullptr;
}

void Runtime::EndCompletionEvents() {
  for (const auto& [channel, entry] : channels_) {
    if (const std::shared_ptr<EventQueue> events = entry.lock()) events->End();
  }
}

}  // namespace uroce::verbs_provider

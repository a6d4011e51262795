#include "verbs_provider/process/thread.h"

#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <utility>

#include "pmd/ipc/os/shortage.h"
#include "pmd/ipc/rings/doorbell.h"
#include "verbs_provider/process/held_signals.h"

namespace uroce::verbs_provider {
namespace {

std::atomic<nlink_t> running_threads;

}  // namespace

int Thread::Start(std::function<void()> run) {
  run_ = std::move(run);
  const auto start = [](void* thread) -> void* {
    ++running_threads;
    pthread_setname_np(pthread_self(), "uroce");
    pmd::PreferPromptWakeUps();
    static_cast<Thread*>(thread)->run_();
    --running_threads;
    return nullptr;
  };
  const HeldSignals signals;
  const int error = pmd::CreateThread(handle_, start, this);
  joinable_ = error == 0;
  return error;
}

void Thread::Join() {
  if (std::exchange(joinable_, false)) pthread_join(handle_, nullptr);
}

// It opens no file, which would take a number that the program may count on.
bool Thread::ProgramHasEnded() {
  // A main thread that has ended stays listed, without its program. A folder has two more links.
  constexpr nlink_t kOtherLinks = 3;
  char program = 0;
  struct stat threads {};
  return readlink("/proc/self/exe", &program, 1) < 0 && errno == ENOENT &&
         stat("/proc/self/task", &threads) == 0 &&
         threads.st_nlink == kOtherLinks + running_threads;
}

void Thread::OnForkedChild() { running_threads = 0; }

}  // namespace uroce::verbs_provider

#include "verbs_provider/calls/journal.h"

#include <fcntl.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <span>

#include "pmd/ipc/control/journal.h"
#include "pmd/ipc/os/descriptor.h"
#include "roce/mix.h"
#include "verbs_provider/process/uncancellable.h"
#include "verbs_provider/shim/loaded_object.h"

namespace uroce::verbs_provider {
namespace {

// A copy, since a program may change its environment. Null if there is none.
const char* JournalPath() {
  static const char* const path = []() -> const char* {
    const char* given = std::getenv(pmd::kJournalVariable);
    if (given == nullptr) return nullptr;
    // For a process whose end the watcher does not see.
    on_exit([](int status, void*) { Journal("exit", status & 0xFF); }, nullptr);
    return strdup(given);
  }();
  return path;
}

std::atomic<const char*> latest_news;

}  // namespace

bool HasJournal() { return JournalPath() != nullptr; }

// The file is opened each time, since programs close descriptors that they do not know.
void AppendToJournal(const char* kind, const std::string& fields) {
  const Uncancellable uncancellable;
  const int saved_errno = errno;
  latest_news = nullptr;
  const std::string record = text::StrCat(kind, "\t", getpid(), fields, "\n");
  if (const pmd::Descriptor file(open(JournalPath(), O_WRONLY | O_APPEND | O_CLOEXEC));
      file.valid()) {
    [[maybe_unused]] const ssize_t written = write(file.get(), record.data(), record.size());
  }
  errno = saved_errno;
}

void NoteBadNews(const char* what) {
  if (!HasJournal() || latest_news == what) return;
  Journal("told", what);
  latest_news = what;
}

PlacedStack::PlacedStack(const Stack& stack) {
  const int saved_errno = errno;
  for (const uintptr_t return_address : stack) {
    const auto object = shim::LoadedObject::At(return_address - 1);
    std::string path(PATH_MAX, '\0');
    if (!object || realpath(*object->name() != '\0' ? object->name() : "/proc/self/exe",
                            path.data()) == nullptr) {
      continue;
    }
    path.resize(path.find('\0'));
    const std::string name = path.substr(path.rfind('/') + 1);
    if (name.starts_with("liburoce")) continue;
    const uintptr_t address = return_address - 1 - object->base();
    text::StrAppend(&fields, fields.empty() ? "" : "\t", text::Hex(address), " ", path);
    // How libc starts a program or a thread is no part of a site.
    if (!name.starts_with("libc.so")) hash = roce::Mix(hash + address);
  }
  errno = saved_errno;
}

}  // namespace uroce::verbs_provider

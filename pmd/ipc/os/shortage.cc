#include "pmd/ipc/os/shortage.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "pmd/ipc/os/descriptor.h"

namespace uroce::pmd {
namespace {

const char* CureFor(int error) {
  switch (error) {
    case EMFILE:
      return "out of descriptors: raise `ulimit -n`";
    case ENFILE:
      return "the system is out of descriptors: raise fs.file-max";
    case ENOMEM:
      return "out of memory: free some, or raise `ulimit -v`";
    case EAGAIN:
      return "out of processes and threads: raise `ulimit -u`, or the container's limit";
    default:
      return nullptr;
  }
}

}  // namespace

std::string ErrorText(int error) {
  const std::string text = std::strerror(error);
  const char* cure = CureFor(error);
  return cure != nullptr ? text + " (" + cure + ")" : text;
}

std::string FindShortage(size_t bytes) {
  if (!Descriptor(eventfd(0, EFD_CLOEXEC)).valid()) return ErrorText(errno);
  // Before the thread, since one that has no room for its stack gives EAGAIN too.
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return ErrorText(errno);
  munmap(memory, bytes);
  pthread_t thread{};
  const auto idle = [](void*) -> void* { return nullptr; };
  if (const int error = pthread_create(&thread, nullptr, idle, nullptr)) return ErrorText(error);
  pthread_join(thread, nullptr);
  return "";
}

}  // namespace uroce::pmd

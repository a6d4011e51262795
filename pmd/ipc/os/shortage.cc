#include "pmd/ipc/os/shortage.h"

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

bool HasMemory(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory != MAP_FAILED && munmap(memory, bytes) == 0;
}

}  // namespace

int CreateThread(pthread_t& thread, void* (*run)(void*), void* argument) {
  const int error = pthread_create(&thread, nullptr, run, argument);
  if (error != EAGAIN) return error;
  pthread_attr_t defaults;
  size_t stack_bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &stack_bytes);
  pthread_attr_destroy(&defaults);
  return HasMemory(2 * stack_bytes) ? EAGAIN : ENOMEM;
}

std::string ErrorText(int error) {
  const std::string text = std::strerror(error);
  const char* cure = CureFor(error);
  return cure != nullptr ? text + " (" + cure + ")" : text;
}

std::string FindShortage(size_t bytes) {
  if (!Descriptor(eventfd(0, EFD_CLOEXEC)).valid()) return ErrorText(errno);
  if (!HasMemory(bytes)) return ErrorText(ENOMEM);
  pthread_t thread{};
  const auto idle = [](void*) -> void* { return nullptr; };
  if (const int error = CreateThread(thread, idle, nullptr)) return ErrorText(error);
  pthread_join(thread, nullptr);
  return "";
}

}  // namespace uroce::pmd

// A library that is loaded with RTLD_DEEPBIND finds libc before the shim, and so do the libraries
// that it brings along. This points their calls at the shim again.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <optional>

#include "verbs_provider/shim/hooks.h"
#include "verbs_provider/shim/interpose.h"
#include "verbs_provider/shim/loaded_object.h"
#include "verbs_provider/shim/paths.h"

namespace uroce::shim {
namespace {

// It stays set, since loads can nest. A library that was bound as usual loses nothing.
constinit std::atomic<bool> binds_deeply = false;

std::optional<LoadedObject> ObjectAt(const void* address) {
  std::optional<LoadedObject> found;
  LoadedObject::Any([&](const LoadedObject& object) {
    if (object.SegmentAt(reinterpret_cast<uintptr_t>(address)) != nullptr) found = object;
    return found.has_value();
  });
  return found;
}

void StoreAddress(const LoadedObject& object, uintptr_t place, uintptr_t address) {
  if ((object.SegmentAt(place)->p_flags & PF_W) == 0) return;
  const auto page_size = static_cast<uintptr_t>(getpagesize());
  const uintptr_t page = place & -page_size;
  // The loader has protected each page whose last byte is in that segment.
  const bool is_protected = object.SegmentAt(page + page_size - 1, PT_GNU_RELRO) != nullptr;
  void* start = reinterpret_cast<void*>(page);
  if (is_protected && mprotect(start, page_size, PROT_READ | PROT_WRITE) != 0) return;
  *reinterpret_cast<uintptr_t*>(place) = address;
  if (is_protected) mprotect(start, page_size, PROT_READ);
}

void BindToShim(const LoadedObject& object) {
  const std::optional<LoadedObject> shim = ObjectAt(&binds_deeply);
  void* handle = shim ? dlopen(shim->name(), RTLD_NOW | RTLD_NOLOAD) : nullptr;
  if (handle == nullptr) return;
  object.ForEachImport([&](const Elf64_Rela& relocation, const char* name, const char* version) {
    if (!std::string_view(version).starts_with("GLIBC_")) return;
    // Some of the shim's functions have libc's versions, and the others none.
    for (void* function : {dlvsym(handle, name, version), dlsym(handle, name)}) {
      const auto address = reinterpret_cast<uintptr_t>(function);
      if (shim->SegmentAt(address) == nullptr) continue;
      return StoreAddress(object, object.base() + relocation.r_offset, address);
    }
  });
  dlerror();  // The failed look-ups are none of the program's business.
}

}  // namespace

// Every library calls this hook of gprof's, if it exists, once it is bound and before its
// constructors run. libc does not define it, so RTLD_DEEPBIND does not hide it.
UROCE_EXPORT(void, __gmon_start__, ()) {
  if (!binds_deeply.load(std::memory_order_relaxed)) return;
  if (const auto caller = ObjectAt(__builtin_return_address(0))) BindToShim(*caller);
}

// It must end in a jump, not a call: dlopen() searches the paths of the object that it returns to.
UROCE_INTERPOSE(void*, dlopen, (const char* file, int flags)) {
  if ((flags & RTLD_DEEPBIND) != 0 && TreeRoot() != nullptr) binds_deeply = true;
  if (auto* hook = uroce_shim_hooks.register_driver.load();
      hook != nullptr && file != nullptr && std::strstr(file, "/liburoce-rdmav") != nullptr) {
    hook();
  }
  return next_dlopen.Find()(file, flags);
}

}  // namespace uroce::shim

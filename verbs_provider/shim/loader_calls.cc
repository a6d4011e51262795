// A library that is loaded with RTLD_DEEPBIND finds libc before the shim, and so do the libraries
// that it brings along. This points their calls at the shim again.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "verbs_provider/shim/hooks.h"
#include "verbs_provider/shim/interpose.h"
#include "verbs_provider/shim/loaded_object.h"
#include "verbs_provider/shim/paths.h"

namespace uroce::shim {
namespace {

// During a dlopen() with RTLD_DEEPBIND, how many objects were there before it. Otherwise 0.
[[gnu::tls_model("initial-exec")]] constinit thread_local size_t objects_before_deep_load = 0;

size_t CountObjects() {
  size_t count = 0;
  LoadedObject::Any([&count](const LoadedObject& /*object*/) { return ++count == 0; });
  return count;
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

void BindToShim(const LoadedObject& object, const LoadedObject& shim, void* handle) {
  object.ForEachImport([&](const Elf64_Rela& relocation, const char* name, const char* version) {
    if (!std::string_view(version).starts_with("GLIBC_")) return;
    // Some of the shim's functions have libc's versions, and the others none.
    for (void* function : {dlvsym(handle, name, version), dlsym(handle, name)}) {
      const auto address = reinterpret_cast<uintptr_t>(function);
      if (shim.SegmentAt(address) == nullptr) continue;
      return StoreAddress(object, object.base() + relocation.r_offset, address);
    }
  });
}

// The loader lists new objects last.
void BindObjectsAfter(size_t older) {
  const auto shim = LoadedObject::At(reinterpret_cast<uintptr_t>(&BindObjectsAfter));
  void* handle = shim ? dlopen(shim->name(), RTLD_NOW | RTLD_NOLOAD) : nullptr;
  if (handle == nullptr) return;
  size_t count = 0;
  LoadedObject::Any([&](const LoadedObject& object) {
    if (++count > older) BindToShim(object, *shim, handle);
    return false;
  });
  dlerror();  // The failed look-ups are none of the program's business.
}

// Not inlined: Clang ends no function in a jump if that has lent out its variables.
[[gnu::noinline]] void PrepareToLoad(const char* file, int flags) {
  if (auto* hook = uroce_shim_hooks.register_driver.load();
      hook != nullptr && file != nullptr && std::strstr(file, "/liburoce-rdmav") != nullptr) {
    hook();
  }
  objects_before_deep_load =
      (flags & RTLD_DEEPBIND) != 0 && TreeRoot() != nullptr ? CountObjects() : 0;
}

}  // namespace

// Every library calls this hook of gprof's, if it exists, before its constructors run. By then all
// that came with it are bound. libc does not define it, so RTLD_DEEPBIND does not hide it.
UROCE_EXPORT(void, __gmon_start__, ()) {
  if (const size_t older = std::exchange(objects_before_deep_load, 0)) BindObjectsAfter(older);
}

// It must end in a jump, not a call: dlopen() searches the paths of the object that it returns to.
UROCE_INTERPOSE(void*, dlopen, (const char* file, int flags)) {
  PrepareToLoad(file, flags);
  return next_dlopen.Find()(file, flags);
}

}  // namespace uroce::shim

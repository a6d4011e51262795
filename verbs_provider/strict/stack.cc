#include "verbs_provider/strict/stack.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <span>

#include "roce/text.h"
#include "verbs_provider/shim/loaded_object.h"

#ifdef UROCE_BACKTRACE_HEADER
#include UROCE_BACKTRACE_HEADER
#endif

namespace uroce::verbs_provider::strict {
namespace {

// One function at an address. Inlining puts several there.
struct Source {
  std::string function;
  std::string place;
};

std::string Demangle(const char* symbol) {
  if (symbol == nullptr) return "";
  char* demangled = std::string_view(symbol).starts_with("_Z")
                        ? abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr)
                        : nullptr;
  std::string name =
      text::Replace(demangled != nullptr ? demangled : symbol, "(anonymous namespace)::", "");
  std::free(demangled);
  return name;
}

// Whether the address is in a library whose name starts so.
bool IsInLibrary(uintptr_t address, std::string_view name) {
  const auto object = shim::LoadedObject::At(address);
  const std::string_view file = object ? object->name() : "";
  return file.substr(file.rfind('/') + 1).starts_with(name);
}

#ifdef UROCE_BACKTRACE_HEADER

void IgnoreError(void* /*argument*/, const char* /*message*/, int /*error*/) {}

// A state knows only the libraries loaded before it. It cannot be freed, so few are made.
backtrace_state* CurrentState() {
  constexpr int kMaxStates = 8;
  static std::atomic<backtrace_state*> state;
  static std::atomic<uint64_t> loads_known;
  static std::atomic<int> states;
  uint64_t loads = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* count) {
        *static_cast<uint64_t*>(count) = info->dlpi_adds;
        return 1;
      },
      &loads);
  if (loads_known.exchange(loads) != loads && ++states <= kMaxStates) {
    state = backtrace_create_state(nullptr, /*threaded=*/1, IgnoreError, nullptr);
  }
  return state;
}

std::vector<Source> SourcesAt(uintptr_t address) {
  std::vector<Source> sources;
  backtrace_state* state = CurrentState();
  if (state == nullptr) return sources;
  const auto add_line = [](void* found, uintptr_t, const char* file, int line, const char* name) {
    if (file != nullptr) {
      static_cast<std::vector<Source>*>(found)->push_back(
          {Demangle(name), text::StrCat(file, ":", line)});
    }
    return 0;
  };
  backtrace_pcinfo(state, address, add_line, IgnoreError, &sources);
  if (sources.empty()) sources.emplace_back();
  // The symbol table names a function in full, where the debug information may lack its scope.
  const auto set_name = [](void* source, uintptr_t, const char* name, uintptr_t, uintptr_t) {
    if (name != nullptr) static_cast<Source*>(source)->function = Demangle(name);
  };
  backtrace_syminfo(state, address, set_name, IgnoreError, &sources.back());
  return sources;
}

#else

std::vector<Source> SourcesAt(uintptr_t /*address*/) { return {}; }

#endif

}  // namespace

bool IsCallOfRdmaCm(const Stack& stack) {
  for (const uintptr_t return_address : stack) {
    const uintptr_t call = return_address - 1;
    if (!IsInLibrary(call, "liburoce") && !IsInLibrary(call, "libibverbs")) {
      return IsInLibrary(call, "librdmacm");
    }
  }
  return false;
}

std::string Symbolise(const Stack& stack) {
  std::string text;
  int depth = 0;
  for (const uintptr_t return_address : stack) {
    const uintptr_t call = return_address - 1;
    if (IsInLibrary(call, "liburoce")) continue;
    Dl_info object{};
    dladdr(reinterpret_cast<void*>(call), &object);
    const std::string_view file = object.dli_fname != nullptr ? object.dli_fname : "";
    std::vector<Source> sources = SourcesAt(call);
    if (sources.empty()) sources.push_back({Demangle(object.dli_sname)});
    for (Source& source : sources) {
      if (source.place.empty()) {
        const uintptr_t offset = call - reinterpret_cast<uintptr_t>(object.dli_fbase);
        source.place = text::StrCat("(", file, "+0x", text::Hex(offset), ")");
      }
      text::StrAppend(&text, "\n    #", depth++, " ", source.function,
                      source.function.empty() ? "" : " ", source.place);
    }
    if (sources.back().function == "main") break;
  }
  return depth == 0 ? "\n    (no stack is known)" : text;
}

}  // namespace uroce::verbs_provider::strict

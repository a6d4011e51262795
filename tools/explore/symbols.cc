#include "tools/explore/symbols.h"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fcntl.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "pmd/ipc/os/descriptor.h"

namespace uroce::explore {
namespace {

std::string BaseName(const std::string& path) { return path.substr(path.rfind('/') + 1); }

// Without its parameters, its version, or the suffix of a part that the compiler has split off.
std::string PlainName(const char* symbol) {
  if (symbol == nullptr) return "";
  std::string name(symbol, std::strcspn(symbol, "@."));
  char* demangled = name.starts_with("_Z")
                        ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                        : nullptr;
  if (demangled == nullptr) return name;
  name = absl::StrReplaceAll(demangled, {{"(anonymous namespace)::", ""}});
  std::free(demangled);
  int depth = 0;
  for (size_t i = name.rfind(')') + 1; i-- > 0;) {
    depth += name[i] == ')' ? 1 : name[i] == '(' ? -1 : 0;
    if (depth == 0) return name.substr(0, i);
  }
  return name;
}

std::shared_ptr<Dwfl> OpenSymbols(const std::string& file) {
  static const Dwfl_Callbacks kCallbacks{.find_elf = dwfl_build_id_find_elf,
                                         .find_debuginfo = dwfl_standard_find_debuginfo};
  std::shared_ptr<Dwfl> session(dwfl_begin(&kCallbacks), dwfl_end);
  dwfl_report_elf(session.get(), file.c_str(), file.c_str(), -1, 0, true);
  dwfl_report_end(session.get(), nullptr, nullptr);
  return session;
}

// Adds the inlined calls that hold an address, outermost first.
bool FindInlinedCalls(Dwarf_Die& parent, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child;
  for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    const int tag = dwarf_tag(&child);
    const bool holds = dwarf_haspc(&child, address) > 0;
    if (holds && tag == DW_TAG_inlined_subroutine) calls.push_back(child);
    if (!holds && tag != DW_TAG_namespace) continue;
    if (FindInlinedCalls(child, address, calls) || holds) return true;
  }
  return false;
}

Dwarf_Word NumberOf(Dwarf_Die& entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&entry, name, &attribute), &number);
  return number;
}

std::string OrEmpty(const char* text) { return text != nullptr ? text : ""; }

// A relative path starts where the compiler ran, and would name another file or none from here.
std::string PathIn(Dwarf_Die& unit, const char* file) {
  Dwarf_Attribute attribute;
  const std::string folder =
      OrEmpty(dwarf_formstring(dwarf_attr(&unit, DW_AT_comp_dir, &attribute)));
  if (file == nullptr || file[0] == '/' || !folder.starts_with('/')) return OrEmpty(file);
  return absl::StrCat(folder, "/", file);
}

// Gives the last source its line, and puts what was inlined there before it.
void AddLines(Dwarf_Die& unit, Dwarf_Addr address, std::vector<Source>& sources) {
  std::vector<Dwarf_Die> calls;
  FindInlinedCalls(unit, address, calls);
  Dwarf_Files* files = nullptr;
  dwarf_getsrcfiles(&unit, &files, nullptr);
  for (Dwarf_Die& call : calls) {
    Source& caller = sources.front();
    caller.path =
        PathIn(unit, dwarf_filesrc(files, NumberOf(call, DW_AT_call_file), nullptr, nullptr));
    caller.line = static_cast<int>(NumberOf(call, DW_AT_call_line));
    sources.insert(sources.begin(),
                   {.function = OrEmpty(dwarf_diename(&call)), .frame = caller.frame});
  }
  Dwarf_Line* line = dwarf_getsrc_die(&unit, address);
  sources.front().path = PathIn(unit, dwarf_linesrc(line, nullptr, nullptr));
  dwarf_lineno(line, &sources.front().line);
}

}  // namespace

std::string Source::Brief() const {
  const std::string place =
      path.empty() ? absl::StrCat(BaseName(frame.file), "+0x", absl::Hex(frame.address))
                   : absl::StrCat(BaseName(path), ":", line);
  return function.empty() ? place : absl::StrCat(function, " (", place, ")");
}

bool Source::IsProgram() const {
  const std::string file = BaseName(frame.file);
  const auto is_it = [&file](const char* library) { return file.starts_with(library); };
  return !path.starts_with("/usr/include/") &&
         std::ranges::none_of(
             std::initializer_list<const char*>{"libc.so", "libc-2", "ld-", "libpthread",
                                                "libstdc++", "libgcc_s", "libibverbs", "librdmacm",
                                                "libasan", "libtsan", "[vdso"},
             is_it);
}

bool Source::IsCause() const {
  const std::string name = absl::AsciiStrToLower(function);
  const auto has = [&name](const char* word) { return name.find(word) != std::string::npos; };
  return IsProgram() && !has("fatal") && !has("assert") && !has("panic");
}

const std::vector<Source>& Symbols::At(const Frame& frame) {
  std::vector<Source>& sources = sources_[frame];
  if (!sources.empty()) return sources;
  sources.push_back({.frame = frame});
  std::shared_ptr<Dwfl>& session = files_[frame.file];
  if (session == nullptr) session = OpenSymbols(frame.file);
  Dwfl_Module* module = dwfl_addrmodule(session.get(), frame.address);
  if (module == nullptr) return sources;
  GElf_Off offset = 0;
  GElf_Sym symbol{};
  const char* name =
      dwfl_module_addrinfo(module, frame.address, &offset, &symbol, nullptr, nullptr, nullptr);
  if (offset < symbol.st_size) sources[0].function = PlainName(name);
  // Clang writes no index of its units by address.
  Dwarf_Addr bias = 0;
  for (Dwarf_Die* unit = nullptr; (unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr;) {
    if (dwarf_haspc(unit, frame.address - bias) <= 0) continue;
    AddLines(*unit, frame.address - bias, sources);
    break;
  }
  return sources;
}

std::vector<Source> Symbols::SourcesOf(const Stack& stack) {
  std::vector<Source> all;
  for (const Frame& frame : stack) {
    if (BaseName(frame.file).starts_with("liburoce")) {
      // What uroce has called in its turn says nothing about the program.
      if (std::ranges::none_of(all, &Source::IsProgram) && frame.file.ends_with("/liburoce.so")) {
        all.clear();
      }
      continue;
    }
    const std::vector<Source>& sources = At(frame);
    if (sources.back().function.starts_with("__libc_start_")) break;
    all.insert(all.end(), sources.begin(), sources.end());
    if (all.back().function == "main") break;
  }
  return all;
}

std::string Symbols::PlaceOf(const Stack& stack) {
  const std::vector<Source> sources = SourcesOf(stack);
  const auto own = std::ranges::find_if(sources, &Source::IsCause);
  if (sources.empty()) return "an unknown place";
  return (own != sources.end() ? *own : sources.front()).Brief();
}

std::vector<std::string> Symbols::LinesOf(const Stack& stack) {
  std::vector<std::string> lines;
  for (const Source& source : SourcesOf(stack)) {
    lines.push_back(absl::StrCat(
        source.function, source.function.empty() ? "" : " ",
        source.path.empty()
            ? absl::StrCat("(", source.frame.file, "+0x", absl::Hex(source.frame.address), ")")
            : absl::StrCat(source.path, ":", source.line)));
  }
  return lines;
}

void ForEachDynamicSymbol(const std::string& file,
                          const std::function<void(std::string_view, bool)>& visit) {
  elf_version(EV_CURRENT);
  const pmd::Descriptor opened(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(
      elf_begin(opened.get(), ELF_C_READ_MMAP, nullptr), elf_end);
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || header.sh_type != SHT_DYNSYM) continue;
    Elf_Data* table = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int i = 0; gelf_getsym(table, i, &symbol) != nullptr; ++i) {
      const char* name = elf_strptr(elf.get(), header.sh_link, symbol.st_name);
      if (name != nullptr) visit(name, symbol.st_shndx == SHN_UNDEF);
    }
  }
}

}  // namespace uroce::explore

#pragma once

#include <link.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace uroce::shim {

// A program or library, as the dynamic loader has mapped it. Reading it takes no dlopen(), which
// could run its constructors out of turn.
class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : name_(info.dlpi_name), base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  // Whether `test(object)` holds for any. That runs under a lock which rules out dlopen().
  template <typename Test>
  static bool Any(Test test) {
    const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* function) -> int {
      return (*static_cast<Test*>(function))(LoadedObject(*info));
    };
    return dl_iterate_phdr(visit, &test) != 0;
  }

  // Unlike dladdr() this does not wait for a library's constructor, which may be calling a verb.
  static std::optional<LoadedObject> At(uintptr_t address) {
    std::optional<LoadedObject> found;
    Any([&](const LoadedObject& object) {
      if (object.SegmentAt(address) != nullptr) found = object;
      return found.has_value();
    });
    return found;
  }

  const char* name() const { return name_; }
  uintptr_t base() const { return base_; }
  std::span<const Elf64_Phdr> segments() const { return segments_; }

  // The segment of that type which holds the address, or null.
  const Elf64_Phdr* SegmentAt(uintptr_t address, uint32_t type = PT_LOAD) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type == type && address - base_ - segment.p_vaddr < segment.p_memsz) {
        return &segment;
      }
    }
    return nullptr;
  }

  // Whatever its file is called: Python's wheels rename their copies.
  bool IsLibibverbs() const {
    for (auto* version = Table<Elf64_Verdef>(DT_VERDEF); version != nullptr;
         version = Step<Elf64_Verdef>(version, version->vd_next)) {
      const std::string_view name = Text(Step<Elf64_Verdaux>(version, version->vd_aux)->vda_name);
      if (name == "IBVERBS_1.1") return true;
    }
    return false;
  }

  // Calls `visit(relocation, symbol, version)` for each use of another object's versioned symbol.
  template <typename Visit>
  void ForEachImport(Visit visit) const {
    const auto* symbols = Table<Elf64_Sym>(DT_SYMTAB);
    const auto* versions = Table<Elf64_Versym>(DT_VERSYM);
    if (versions == nullptr) return;
    for (const auto table :
         {Relocations(DT_RELA, DT_RELASZ), Relocations(DT_JMPREL, DT_PLTRELSZ)}) {
      for (const Elf64_Rela& relocation : table) {
        const size_t index = ELF64_R_SYM(relocation.r_info);
        if (index == 0 || symbols[index].st_shndx != SHN_UNDEF) continue;
        if (const char* version = NeededVersion(versions[index])) {
          visit(relocation, Text(symbols[index].st_name), version);
        }
      }
    }
  }

 private:
  // Null for a step of 0, which ends a list.
  template <typename T>
  static const T* Step(const void* from, uint32_t bytes) {
    return bytes == 0 ? nullptr
                      : reinterpret_cast<const T*>(static_cast<const char*>(from) + bytes);
  }

  uint64_t Value(int64_t tag) const {
    for (const Elf64_Phdr& segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (auto* entry = reinterpret_cast<const Elf64_Dyn*>(base_ + segment.p_vaddr);
           entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag == tag) return entry->d_un.d_val;
      }
    }
    return 0;
  }

  // The loader has added the base to some of these addresses, and not to others.
  template <typename T>
  const T* Table(int64_t tag) const {
    const uint64_t address = Value(tag);
    return reinterpret_cast<const T*>(address != 0 && address < base_ ? base_ + address : address);
  }

  const char* Text(uint32_t offset) const { return Table<char>(DT_STRTAB) + offset; }

  std::span<const Elf64_Rela> Relocations(int64_t table, int64_t size) const {
    return {Table<Elf64_Rela>(table), Value(size) / sizeof(Elf64_Rela)};
  }

  const char* NeededVersion(Elf64_Versym number) const {
    for (auto* file = Table<Elf64_Verneed>(DT_VERNEED); file != nullptr;
         file = Step<Elf64_Verneed>(file, file->vn_next)) {
      for (auto* version = Step<Elf64_Vernaux>(file, file->vn_aux); version != nullptr;
           version = Step<Elf64_Vernaux>(version, version->vna_next)) {
        if (version->vna_other == number) return Text(version->vna_name);
      }
    }
    return nullptr;
  }

  const char* name_;
  uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
};

}  // namespace uroce::shim

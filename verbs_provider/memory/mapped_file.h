#pragma once

#include <memory>

#include "verbs_provider/memory/kernel.h"

namespace uroce::verbs_provider {

// Some bytes of a file, shared with its other users, at an address that the program doesn't know.
class MappedFile {
 public:
  // Returns null with errno set.
  static std::unique_ptr<MappedFile> Of(int fd, const Range& bytes, bool writable) {
    const Range pages = PagesOf(bytes.start, bytes.size);
    const long start =
        CallKernel(SYS_mmap, FarAddressFor(pages.size), pages.size,
                   PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, pages.start);
    if (start == -1) return nullptr;
    return std::unique_ptr<MappedFile>(
        new MappedFile({static_cast<uintptr_t>(start), pages.size}, bytes.start - pages.start));
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { CallKernel(SYS_munmap, pages_.start, pages_.size); }

  uintptr_t first_byte() const { return pages_.start + offset_; }

 private:
  MappedFile(const Range& pages, uint64_t offset) : pages_(pages), offset_(offset) {}

  Range pages_;
  uint64_t offset_;
};

}  // namespace uroce::verbs_provider

#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "pmd/ipc/os/descriptor.h"

namespace uroce::pmd {

// A mapping of an anonymous file that another process maps too.
class SharedMemory {
 public:
  // The file's size is sealed, so that no process can make another fault on it. It is invalid on
  // failure.
  static Descriptor CreateFile(const char* name, size_t bytes);

  SharedMemory() = default;
  // Maps all of a file from CreateFile(). On failure the size is 0.
  explicit SharedMemory(const Descriptor& file);
  SharedMemory(SharedMemory&& other) noexcept { *this = std::move(other); }
  SharedMemory& operator=(SharedMemory&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~SharedMemory();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace uroce::pmd

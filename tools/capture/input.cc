#include "tools/capture/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "pmd/ipc/os/shortage.h"

namespace uroce::capture {
namespace {

// Small enough to stay in cache, and large enough that zlib reads a plain file without a copy.
constexpr size_t kChunkBytes = 128 * 1024;
constexpr unsigned kZlibBufferBytes = 32 * 1024;

}  // namespace

absl::StatusOr<std::unique_ptr<Input>> Input::Open(const std::string& path) {
  const int fd = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return absl::NotFoundError(std::string("cannot be read: ") + pmd::ErrorText(errno));
  struct stat status {};
  fstat(fd, &status);
  const char* refusal = nullptr;
  if (S_ISDIR(status.st_mode)) refusal = "is a folder: name a capture file in it";
  if (isatty(fd) != 0) refusal = "is a terminal: name a capture file, or pipe one in";
  gzFile file = refusal == nullptr ? gzdopen(fd, "rb") : nullptr;
  if (file == nullptr) {
    close(fd);
    return absl::InvalidArgumentError(refusal == nullptr ? "cannot be read: no memory" : refusal);
  }
  gzbuffer(file, kZlibBufferBytes);
  return std::make_unique<Input>(file, S_ISREG(status.st_mode) ? status.st_size : 0);
}

Input::~Input() { gzclose(file_); }

size_t Input::ReadFile(roce::MutableBytes into) {
  if (!problem_.empty()) return 0;
  const int got = gzread(file_, into.data(), static_cast<unsigned>(into.size()));
  if (got > 0) return got;
  int error = Z_OK;
  gzerror(file_, &error);
  if (error == Z_ERRNO) {
    problem_ = std::string("reading failed: ") + pmd::ErrorText(errno);
  } else if (error != Z_OK) {
    cut_off_ = error == Z_BUF_ERROR;
    problem_ = cut_off_ ? "the gzip stream is cut off" : "the gzip stream is damaged";
  }
  return 0;
}

void Input::Refill(size_t count) {
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= begin_;
  begin_ = 0;
  while (end_ < std::min(count, buffer_.size())) {
    const size_t got = ReadFile({&buffer_[end_], std::min(kChunkBytes, buffer_.size() - end_)});
    if (got == 0) return;
    end_ += got;
  }
}

bool Input::Skip(size_t count) {
  while (count > 0) {
    const size_t step = Peek(std::min(count, kChunkBytes)).size();
    if (step == 0) return false;
    Consume(step);
    count -= step;
  }
  return true;
}

double Input::FractionRead() const {
  if (file_bytes_ == 0) return -1;
  return static_cast<double>(gzoffset(file_)) / static_cast<double>(file_bytes_);
}

}  // namespace uroce::capture

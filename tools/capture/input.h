#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "roce/wire/bytes.h"

struct gzFile_s;

namespace uroce::capture {

// The bytes of a file or pipe, gunzipped if need be.
class Input {
 public:
  static constexpr size_t kMaxPeekBytes = 1 << 20;

  // The path "-" is standard input.
  static absl::StatusOr<std::unique_ptr<Input>> Open(const std::string& path);
  Input(gzFile_s* file, int64_t file_bytes) : file_(file), file_bytes_(file_bytes) {}
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input();

  // The next `count` bytes, or fewer at the end. They last until the next Peek() or Skip().
  roce::Bytes Peek(size_t count) {
    if (end_ - begin_ < count) Refill(count);
    return {buffer_.data() + begin_, std::min(count, end_ - begin_)};
  }
  // Moves past bytes that Peek() has just given, and leaves them valid.
  void Consume(size_t count) { begin_ += count; }
  // False if the input ends first.
  bool Skip(size_t count);

  // Below 0 for a pipe.
  double FractionRead() const;
  // Why the input ended early, or empty.
  const std::string& problem() const { return problem_; }
  // Whether that was only for lack of more bytes.
  bool cut_off() const { return cut_off_; }

 private:
  void Refill(size_t count);
  size_t ReadFile(roce::MutableBytes into);

  gzFile_s* file_;
  int64_t file_bytes_;
  std::vector<uint8_t> buffer_ = std::vector<uint8_t>(kMaxPeekBytes);
  size_t begin_ = 0;
  size_t end_ = 0;
  std::string problem_;
  bool cut_off_ = false;
};

}  // namespace uroce::capture

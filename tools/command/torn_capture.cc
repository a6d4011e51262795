#include "tools/command/torn_capture.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <optional>

#include "pmd/ipc/os/descriptor.h"

namespace uroce::tools {
namespace {

// How the two formats that an engine writes, in this machine's byte order, delimit their records.
struct Framing {
  uint32_t magic;
  off_t first_record;
  off_t length_at;
  off_t uncounted_bytes;
};
constexpr std::array<Framing, 2> kFramings = {{{0xA1B23C4D, 24, 8, 16}, {0x0A0D0D0A, 0, 4, 0}}};

std::optional<uint32_t> WordAt(int fd, off_t offset) {
  uint32_t word = 0;
  if (pread(fd, &word, sizeof word, offset) != sizeof word) return std::nullopt;
  return word;
}

off_t EndOfWholeRecords(int fd, off_t size, const Framing& framing) {
  off_t end = framing.first_record;
  while (const std::optional<uint32_t> length = WordAt(fd, end + framing.length_at)) {
    const off_t next = end + framing.uncounted_bytes + *length;
    if (*length == 0) return size;  // No engine wrote this.
    if (next > size) break;
    end = next;
  }
  return end;
}

}  // namespace

void CutTornFrame(const std::string& capture_path) {
  struct stat status {};
  // Opening a pipe or a device could disturb it.
  if (stat(capture_path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const pmd::Descriptor file(open(capture_path.c_str(), O_RDWR | O_CLOEXEC));
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 || fstat(file.get(), &status) != 0) return;
  for (const Framing& framing : kFramings) {
    if (WordAt(file.get(), 0) != framing.magic) continue;
    const off_t end = EndOfWholeRecords(file.get(), status.st_size, framing);
    // If this fails, readers still get as far as the torn frame.
    if (end < status.st_size && ftruncate(file.get(), end) != 0) return;
  }
}

}  // namespace uroce::tools

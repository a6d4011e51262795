#include "verbs_provider/memory/mappings.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

#include <atomic>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <set>
#include <string>
#include <vector>

#include "verbs_provider/memory/kernel.h"
#include "verbs_provider/memory/pin_table.h"
#include "verbs_provider/process/uncancellable.h"

namespace uroce::verbs_provider {
namespace {

// Reading the mappings takes far longer than a registration, so it is done only when they may have
// changed, or to confirm a refusal. One range holds all that shared a disk file at that time.
std::atomic<uint64_t> shared_mapping_changes = 1;
// These two need the lock of the PinTable.
uint64_t changes_known = 0;
Range disk_mappings;

// The file systems without a block device that write their files somewhere, such as NFS, Btrfs and
// overlays. Anonymous shared memory is on none that is mounted.
std::set<dev_t> OtherWrittenFileSystems() {
  std::set<dev_t> devices;
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const auto is = [&line](const char* type) { return line.find(type) != std::string::npos; };
    unsigned minor = 0;
    if (std::sscanf(line.c_str(), "%*u %*u 0:%u", &minor) == 1 && !is(" - tmpfs ") &&
        !is(" - devtmpfs ") && !is(" - ramfs ") && !is(" - rootfs ") && !is(" - hugetlbfs ")) {
      devices.insert(makedev(0, minor));
    }
  }
  return devices;
}

std::optional<std::vector<Range>> FindDiskMappings() {
  const Uncancellable uncancellable;
  const std::set<dev_t> others = OtherWrittenFileSystems();
  std::vector<Range> ranges;
  MappingReader reader;
  if (!reader.valid()) return std::nullopt;
  while (const std::optional<MappedArea> area = reader.Next()) {
    if (area->shared && (major(area->device) != 0 || others.contains(area->device))) {
      ranges.push_back(area->range);
    }
  }
  return ranges;
}

}  // namespace

MappingReader::MappingReader()
    : file_(CallKernel(SYS_openat, AT_FDCWD, +"/proc/thread-self/maps", O_RDONLY | O_CLOEXEC)) {}

MappingReader::~MappingReader() { CallKernel(SYS_close, file_); }

std::optional<MappedArea> MappingReader::Next() {
  // The path at the end of a line is of no interest.
  std::array<char, 96> line{};
  for (size_t length = 0;;) {
    if (read_ == filled_) {
      filled_ = std::max(CallKernel(SYS_read, file_, buffer_.data(), buffer_.size()), 0L);
      read_ = 0;
      if (filled_ == 0) return std::nullopt;
    }
    const char letter = buffer_[read_++];
    if (letter == '\n') break;
    if (length + 1 < line.size()) line[length++] = letter;
  }
  MappedArea area;
  uintptr_t end = 0;
  char sharing = 0;
  unsigned major = 0;
  unsigned minor = 0;
  std::sscanf(line.data(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %" SCNx64 " %x:%x %" SCNu64,
              &area.range.start, &end, &sharing, &area.offset, &major, &minor, &area.inode);
  area.range.size = end - area.range.start;
  area.shared = sharing == 's';
  area.device = makedev(major, minor);
  return area;
}

std::optional<Range> SegmentAt(uintptr_t start) {
  MappingReader reader;
  if (!reader.valid()) return std::nullopt;
  std::optional<MappedArea> whole;
  while (const std::optional<MappedArea> area = reader.Next()) {
    if (area->range.start < start) continue;
    if (!area->shared || area->range.start - area->offset != start ||
        (whole && (area->inode != whole->inode || area->range.start != whole->range.end()))) {
      break;
    }
    if (!whole) whole = area;
    whole->range = Range::Between(whole->range.start, area->range.end());
  }
  return whole ? whole->range : Range();
}

bool SharesADiskFile(const Range& pages) {
  const uint64_t changes = shared_mapping_changes;
  PinTable& table = PinTable::Get();
  if (const PinTable::Lock lock(table);
      changes == changes_known && !pages.Overlaps(disk_mappings)) {
    return false;
  }
  const std::optional<std::vector<Range>> ranges = FindDiskMappings();
  if (!ranges) return false;
  const PinTable::Lock lock(table);
  changes_known = changes;
  disk_mappings =
      ranges->empty() ? Range() : Range::Between(ranges->front().start, ranges->back().end());
  return std::ranges::any_of(*ranges, [&pages](const Range& one) { return one.Overlaps(pages); });
}

void OnSharedMappingsChanged() { ++shared_mapping_changes; }

}  // namespace uroce::verbs_provider

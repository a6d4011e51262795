#include "pmd/ipc/os/runtime_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "pmd/ipc/os/other_users.h"

namespace uroce::pmd {
namespace {

constexpr std::string_view kPrefix = "uroce-runtime.";
constexpr std::string_view kRandomPart = "XXXXXX";
constexpr size_t kNameBytes = kPrefix.size() + kRandomPart.size();
constexpr int kMaxAttempts = 8;
constexpr int kMaxOpenFolders = 16;

bool IsUsable(std::string_view place) {
  return place.starts_with('/') && place.size() + 1 + kNameBytes <= RuntimeFolder::kMaxPathBytes &&
         place.find_first_of(kPathListSeparators) == std::string_view::npos;
}

// A file system may report no size at all.
bool HasRoomForTree(const std::string& place, size_t devices) {
  // A device has about 0.7 MB in 240 files.
  constexpr size_t kLeastDevices = 16;
  const uint64_t bytes = std::max(devices, kLeastDevices) << 20;
  const uint64_t files = std::max(devices, kLeastDevices) * 320;
  struct statvfs room {};
  return statvfs(place.c_str(), &room) == 0 &&
         (room.f_blocks == 0 || room.f_bavail * room.f_frsize >= bytes) &&
         (room.f_files == 0 || room.f_favail >= files);
}

// Whoever could replace a runtime folder would choose the libraries that programs load. Links are
// resolved, because they could be replaced too.
std::vector<std::string> SafePlaces() {
  std::vector<std::string> places;
  for (const std::string& place : RuntimeFolder::Places()) {
    char resolved[PATH_MAX];
    if (realpath(place.c_str(), resolved) != nullptr && IsUsable(resolved) &&
        IsSafeFromOtherUsers(resolved)) {
      places.emplace_back(resolved);
    }
  }
  return places;
}

int RemoveEntry(const char* path, const struct stat* /*status*/, int /*kind*/, FTW* /*position*/) {
  std::remove(path);
  return 0;
}

}  // namespace

std::vector<std::string> RuntimeFolder::Places() {
  std::vector<std::string> places;
  for (const char* variable : {"XDG_RUNTIME_DIR", "TMPDIR"}) {
    const char* place = std::getenv(variable);
    if (place != nullptr && IsUsable(place)) places.emplace_back(place);
  }
  places.insert(places.end(), {"/tmp", "/dev/shm"});
  return places;
}

std::optional<RuntimeFolder> RuntimeFolder::Claim(const std::string& path) {
  Descriptor lock(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  if (fstat(lock.get(), &status) != 0 || status.st_uid != geteuid()) return std::nullopt;
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return std::nullopt;
  // Its last holder may have removed it between our open and our lock.
  if (lstat(path.c_str(), &status) != 0) return std::nullopt;
  return RuntimeFolder(path, std::move(lock));
}

std::optional<RuntimeFolder> RuntimeFolder::Create(size_t devices) {
  std::vector<std::string> places = SafePlaces();
  std::stable_partition(places.begin(), places.end(), [devices](const std::string& place) {
    return HasRoomForTree(place, devices);
  });
  for (const std::string& place : places) {
    // Until it is locked, a new folder looks abandoned, and another engine may take it.
    for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
      std::string path = place + "/";
      path.append(kPrefix).append(kRandomPart);
      if (mkdtemp(path.data()) == nullptr) break;
      if (std::optional<RuntimeFolder> folder = Claim(path)) return folder;
      rmdir(path.c_str());
    }
  }
  return std::nullopt;
}

void RuntimeFolder::RemoveAbandoned() {
  for (const std::string& place : SafePlaces()) {
    DIR* listing = opendir(place.c_str());
    if (listing == nullptr) continue;
    while (const dirent* entry = readdir(listing)) {
      const std::string_view name = entry->d_name;
      if (name.starts_with(kPrefix) && name.size() == kNameBytes) {
        Claim(place + "/" + entry->d_name);  // The result removes it as it goes.
      }
    }
    closedir(listing);
  }
}

RuntimeFolder::~RuntimeFolder() {
  if (lock_.valid()) nftw(path_.c_str(), RemoveEntry, kMaxOpenFolders, FTW_DEPTH | FTW_PHYS);
}

}  // namespace uroce::pmd

#include "tools/command/program_check.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <cstdlib>
#include <cstring>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/os/descriptor.h"

namespace uroce::tools {
namespace {

bool IsExecutableFile(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

// What makes the loader ignore LD_PRELOAD for this file, or null.
const char* PrivilegeOf(const std::string& path) {
  struct stat file {};
  struct statvfs mount {};
  if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &mount) != 0) return nullptr;
  if ((mount.f_flag & ST_NOSUID) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
    return nullptr;
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is setuid";
  if ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) return "is setgid";
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    return "has file capabilities";
  }
  return nullptr;
}

template <typename Record>
std::optional<Record> ReadAt(const pmd::Descriptor& file, uint64_t offset) {
  Record record{};
  const ssize_t size = pread(file.get(), &record, sizeof record, static_cast<off_t>(offset));
  return size == sizeof record ? std::optional(record) : std::nullopt;
}

// What keeps the shim out of this ELF file, or null.
const char* LinkingProblemOf(const std::string& path) {
  const pmd::Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto header = ReadAt<Elf64_Ehdr>(file, 0);
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0) return nullptr;
  if (header->e_ident[EI_CLASS] != ELFCLASS64) return "is a 32-bit program";
  for (uint64_t index = 0; index < header->e_phnum; ++index) {
    const auto segment = ReadAt<Elf64_Phdr>(file, header->e_phoff + index * header->e_phentsize);
    if (!segment || segment->p_type == PT_INTERP) return nullptr;
  }
  return "is statically linked";
}

}  // namespace

std::string FindProgram(const std::string& command) {
  if (command.find('/') != std::string::npos) return IsExecutableFile(command) ? command : "";
  const char* folders = std::getenv("PATH");
  for (const absl::string_view folder : absl::StrSplit(folders ? folders : "/bin:/usr/bin", ':')) {
    std::string path = absl::StrCat(folder.empty() ? "." : folder, "/", command);
    if (IsExecutableFile(path)) return path;
  }
  return "";
}

absl::Status CheckCanLoadProvider(const std::string& command) {
  const std::string path = FindProgram(command);
  if (path.empty()) return absl::OkStatus();
  if (const char* privilege = PrivilegeOf(path)) {
    return absl::FailedPreconditionError(absl::StrCat(
        path, " ", privilege, ", so it cannot load the provider: run a plain copy of it, or gain ",
        "the privilege first, as in `sudo uroce run -- ...`"));
  }
  if (const char* problem = LinkingProblemOf(path)) {
    return absl::FailedPreconditionError(absl::StrCat(
        path, " ", problem, ", so it cannot load the provider: link it dynamically, for 64 bits. ",
        "If it only starts other programs, use `uroce run -- env ...`"));
  }
  return absl::OkStatus();
}

}  // namespace uroce::tools

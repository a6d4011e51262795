#include "pmd/sysfs/tree_writer.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/descriptor.h"
#include "pmd/ipc/os/shortage.h"

namespace uroce::pmd {
namespace {

bool MakeFolderAndParents(const std::string& path) {
  if (mkdir(path.c_str(), 0755) == 0 || errno == EEXIST) return true;
  const size_t slash = path.rfind('/');
  if (errno != ENOENT || slash == 0 || slash == std::string::npos) return false;
  return MakeFolderAndParents(path.substr(0, slash)) && mkdir(path.c_str(), 0755) == 0;
}

bool Holds(const std::string& path, const std::string& text) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return false;
  std::string found(text.size() + 1, '\0');
  return read(file.get(), found.data(), found.size()) == std::ssize(text) &&
         found.starts_with(text);
}

bool Write(const std::string& path, const std::string& text, int extra_flags) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | extra_flags, 0644));
  return file.valid() && write(file.get(), text.data(), text.size()) == std::ssize(text);
}

}  // namespace

void TreeWriter::MakeFolder(const std::string& path) {
  if (status_.ok() && !MakeFolderAndParents(Absolute(path))) Fail(path);
}

void TreeWriter::MakeLink(const std::string& path, const std::string& target) {
  if (!status_.ok()) return;
  if (symlink(target.c_str(), Absolute(path).c_str()) != 0 && errno != EEXIST) Fail(path);
}

void TreeWriter::ReplaceBytes(const std::string& path, const std::string& text) {
  if (!status_.ok() || Holds(Absolute(path), text)) return;
  const std::string draft = Absolute(".draft");
  if (!Write(draft, text, O_TRUNC) || rename(draft.c_str(), Absolute(path).c_str()) != 0) {
    Fail(path);
  }
}

void TreeWriter::MakeUnreadable(const std::string& path) {
  // The file of a namespace is such a one, and every process has it.
  constexpr char kUnreadable[] = "/proc/self/ns/mnt";
  struct stat old {};
  const std::string place = Absolute(path);
  if (!status_.ok() || (lstat(place.c_str(), &old) == 0 && S_ISLNK(old.st_mode))) return;
  const std::string draft = Absolute(".draft-link");
  if ((symlink(kUnreadable, draft.c_str()) != 0 && errno != EEXIST) ||
      rename(draft.c_str(), place.c_str()) != 0) {
    Fail(path);
  }
}

void TreeWriter::Overwrite(const std::string& path, const std::string& line) {
  const std::string text = line + "\n";
  if (status_.ok() && !Holds(Absolute(path), text) && !Write(Absolute(path), text, 0)) Fail(path);
}

void TreeWriter::KeepOnlyFolder(const std::string& folder, const std::string& name) {
  MakeFolder(name.empty() ? folder : folder + "/" + name);
  if (!status_.ok()) return;
  DIR* listing = opendir(Absolute(folder).c_str());
  if (listing == nullptr) return Fail(folder);
  while (const dirent* entry = readdir(listing)) {
    const std::string found = entry->d_name;
    if (found == name || found == "." || found == "..") continue;
    if (unlinkat(dirfd(listing), entry->d_name, AT_REMOVEDIR) != 0) Fail(folder);
  }
  closedir(listing);
}

void TreeWriter::Remove(const std::string& path) {
  std::error_code error;
  if (status_.ok()) std::filesystem::remove_all(Absolute(path), error);
  if (error) Fail(path);
}

void TreeWriter::Fail(const std::string& path) {
  const int error = errno;
  status_ = absl::UnavailableError(
      absl::StrCat("cannot write ", Absolute(path), ": ", ErrorText(error),
                   error == ENOSPC || error == EDQUOT ? ": set TMPDIR to a folder with room" : ""));
}

}  // namespace uroce::pmd

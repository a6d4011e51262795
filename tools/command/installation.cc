#include "tools/command/installation.h"

#include <sys/random.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/os/runtime_folder.h"
#include "pmd/ipc/os/shortage.h"
#include "pmd/ipc/settings/variables.h"

namespace uroce::tools {
namespace {

std::string VariableOrEmpty(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The library folder, by a path that can stand in a list of paths.
absl::StatusOr<std::string> ListableLibraryFolder(const std::string& root) {
  absl::StatusOr<std::string> folder = LibraryFolder();
  if (!folder.ok() || folder->find_first_of(pmd::kPathListSeparators) == std::string::npos) {
    return folder;
  }
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(root, error)) {
    if (std::filesystem::read_symlink(entry, error) == *folder) return entry.path().string();
  }
  // A shell may keep this path in LD_PRELOAD after the engine has left, when any user can make a
  // folder of the same name. So the link's name is a secret.
  std::array<uint64_t, 2> secret{};
  const bool drawn = getrandom(secret.data(), sizeof secret, 0) == sizeof secret;
  std::string link = absl::StrCat(root, "/lib-", absl::Hex(secret[0]), absl::Hex(secret[1]));
  if (drawn && symlink(folder->c_str(), link.c_str()) == 0) return link;
  return absl::UnavailableError(absl::StrCat("cannot make ", link, ": ", pmd::ErrorText(errno)));
}

// The user's libraries keep their place in front. An enclosing run's shim gives way to this one.
std::string PreloadWith(const std::string& shim) {
  std::vector<std::string> libraries =
      absl::StrSplit(VariableOrEmpty("LD_PRELOAD"), absl::ByAnyChar(" :"), absl::SkipEmpty());
  std::erase_if(libraries, [](const auto& path) { return absl::EndsWith(path, kShimFile); });
  libraries.push_back(shim);
  return absl::StrJoin(libraries, ":");
}

// AddressSanitizer otherwise refuses to start behind a preloaded library.
std::string AsanOptions() {
  constexpr char kAnyOrder[] = "verify_asan_link_order=0";
  std::string options = VariableOrEmpty("ASAN_OPTIONS");
  if (absl::EndsWith(options, kAnyOrder)) return options;
  return absl::StrCat(options, options.empty() ? "" : ":", kAnyOrder);
}

}  // namespace

std::string RealPath(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) != nullptr ? resolved : "";
}

absl::StatusOr<std::string> LibraryFolder() {
  const std::string binary = RealPath("/proc/self/exe");
  if (binary.empty()) {
    return absl::FailedPreconditionError("cannot find the uroce binary: mount /proc");
  }
  const std::string bin = binary.substr(0, binary.rfind('/'));
  std::string folder = bin.substr(0, bin.rfind('/')) + "/lib/uroce";
  for (const char* file : {kEngineFile, kShimFile}) {
    const std::string path = absl::StrCat(folder, "/", file);
    if (access(path.c_str(), R_OK) != 0) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot read ", path, " (", pmd::ErrorText(errno),
                       "): keep bin/ and lib/ together, or link to the binary where it is"));
    }
  }
  return folder;
}

absl::StatusOr<Variables> ProgramEnvironment(const std::string& name, const std::string& root,
                                             const std::string& tree) {
  const absl::StatusOr<std::string> libraries = ListableLibraryFolder(root);
  if (!libraries.ok()) return libraries.status();
  return Variables{{pmd::kEngineNameVariable, name},
                   {pmd::kRootVariable, tree},
                   {"SYSFS_PATH", tree + "/sys"},
                   {"RDMAV_DRIVERS", *libraries + "/liburoce"},
                   {"LD_PRELOAD", PreloadWith(absl::StrCat(*libraries, "/", kShimFile))},
                   {"ASAN_OPTIONS", AsanOptions()}};
}

void Export(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

void ClearProgramEnvironment() {
  for (const char* name : {pmd::kEngineNameVariable, pmd::kRootVariable, "SYSFS_PATH",
                           "RDMAV_DRIVERS", "LD_PRELOAD"}) {
    unsetenv(name);
  }
}

}  // namespace uroce::tools

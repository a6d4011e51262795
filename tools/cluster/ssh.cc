#include "tools/cluster/ssh.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "pmd/ipc/control/device_state.h"
#include "pmd/ipc/settings/hosts.h"

namespace uroce::cluster {
namespace {

constexpr char kOptionsWithValues[] = "BbcDEeFIiJLlmOoPpQRSWw";

std::optional<uint32_t> HostCalled(const std::string& name) {
  const std::optional<roce::Gid> address = roce::Gid::Parse(name);
  for (uint32_t host = 0; host < pmd::kMaxClusterHosts; ++host) {
    for (uint32_t rail = 0; rail < pmd::kMaxDevices; ++rail) {
      if (address == pmd::HostAddress(host, rail) || name == pmd::HostName(host) ||
          name == absl::StrCat(pmd::HostName(host), "-", pmd::RailInterface(rail))) {
        return host;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<SshRequest> ParseSsh(const std::vector<std::string>& words) {
  SshRequest request;
  std::optional<std::string> destination;
  size_t next = 0;
  // Options may follow the destination too.
  for (; next < words.size() && (!destination || words[next].starts_with('-')); ++next) {
    const std::string& word = words[next];
    if (!word.starts_with('-')) {
      destination = word.substr(word.rfind('@') + 1);
      continue;
    }
    const size_t valued = word.find_first_of(kOptionsWithValues);
    request.no_input |= word.find_first_of("nf") < valued;
    request.in_background |= word.find('f') < valued;
    if (valued == word.size() - 1) ++next;
  }
  if (!destination)
    return absl::InvalidArgumentError("ssh: name a host, as in `ssh host2 hostname`");
  const std::optional<uint32_t> host = HostCalled(*destination);
  request.is_own_host = destination == "localhost" || destination == "127.0.0.1";
  if (!host && !request.is_own_host) {
    return absl::NotFoundError(
        absl::StrCat("ssh: '", *destination, "' is not a host of the cluster"));
  }
  request.host = host.value_or(0);
  if (next < words.size()) {
    request.command = absl::StrJoin(words.begin() + static_cast<ptrdiff_t>(next), words.end(), " ");
  }
  return request;
}

}  // namespace uroce::cluster

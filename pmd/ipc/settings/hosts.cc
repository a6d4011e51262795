#include "pmd/ipc/settings/hosts.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace uroce::pmd {

std::string HostName(uint32_t host) { return absl::StrCat("host", host + 1); }

std::optional<uint32_t> ParseHost(const std::string& text) {
  uint32_t number = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(text, "host"), &number) || number == 0) return {};
  return number - 1;
}

// The shim looks for the folder's name in paths, so it is one that nothing else has.
std::string HostFolder(const std::string& root, uint32_t host) {
  return absl::StrCat(root, "/uroce-", HostName(host));
}

std::string RailInterface(uint32_t rail) { return absl::StrCat("eth", rail); }

std::optional<PciAddress> PciAddress::Parse(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, absl::ByAnyChar(":."));
  PciAddress address;
  const bool valid = parts.size() == 4 && absl::SimpleHexAtoi(parts[0], &address.domain) &&
                     absl::SimpleHexAtoi(parts[1], &address.bus) &&
                     absl::SimpleHexAtoi(parts[2], &address.slot) &&
                     absl::SimpleHexAtoi(parts[3], &address.function) && address.domain <= 0xFFFF &&
                     address.bus <= 0xFF && address.slot <= 0x1F && address.function <= 7 &&
                     address.ToString() == absl::AsciiStrToLower(text);
  return valid ? std::optional(address) : std::nullopt;
}

std::string PciAddress::BusName() const {
  return absl::StrCat(absl::Hex(domain, absl::kZeroPad4), ":", absl::Hex(bus, absl::kZeroPad2));
}

std::string PciAddress::ToString() const {
  return absl::StrCat(BusName(), ":", absl::Hex(slot, absl::kZeroPad2), ".", function);
}

std::string Placement::Folder(size_t depth) const {
  std::string folder = "pci" + path.front().BusName();
  for (size_t i = 0; i < depth; ++i) absl::StrAppend(&folder, "/", path[i].ToString());
  return folder;
}

std::vector<PciAddress> ParsePciPath(const std::string& text) {
  std::vector<PciAddress> path;
  for (const absl::string_view part : absl::StrSplit(text, '/')) {
    const std::optional<PciAddress> address = PciAddress::Parse(std::string(part));
    if (!address) return {};
    path.push_back(*address);
  }
  return path;
}

std::string Serialize(const Placement& placement) {
  std::string path;
  for (const PciAddress& address : placement.path) {
    absl::StrAppend(&path, path.empty() ? "" : "/", address.ToString());
  }
  return absl::StrCat(path, " ", placement.numa_node, " ", placement.bits_per_second);
}

std::optional<Placement> ParsePlacement(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, ' ');
  Placement placement{ParsePciPath(parts[0])};
  const bool valid = parts.size() == 3 && !placement.path.empty() &&
                     absl::SimpleAtoi(parts[1], &placement.numa_node) &&
                     absl::SimpleAtoi(parts[2], &placement.bits_per_second);
  return valid ? std::optional(placement) : std::nullopt;
}

}  // namespace uroce::pmd

#include "pmd/ipc/settings/hosts.h"

#include "roce/text.h"

namespace uroce::pmd {

std::string HostName(uint32_t host) { return text::StrCat("host", host + 1); }

std::optional<uint32_t> ParseHost(const std::string& text) {
  uint32_t number = 0;
  if (!text::ParseInteger(text.substr(text.starts_with("host") ? 4 : 0), &number) || number == 0)
    return {};
  return number - 1;
}

// The shim looks for the folder's name in paths, so it is one that nothing else has.
std::string HostFolder(const std::string& root, uint32_t host) {
  return text::StrCat(root, "/uroce-", HostName(host));
}

std::string RailInterface(uint32_t rail) { return text::StrCat("eth", rail); }

std::optional<PciAddress> PciAddress::Parse(const std::string& text) {
  const std::vector<std::string> parts = text::Split(text, ":.");
  PciAddress address;
  const bool valid = parts.size() == 4 && text::ParseInteger(parts[0], &address.domain, 16) &&
                     text::ParseInteger(parts[1], &address.bus, 16) &&
                     text::ParseInteger(parts[2], &address.slot, 16) &&
                     text::ParseInteger(parts[3], &address.function, 16) &&
                     address.domain <= 0xFFFF && address.bus <= 0xFF && address.slot <= 0x1F &&
                     address.function <= 7 && address.ToString() == text::Lower(text);
  return valid ? std::optional(address) : std::nullopt;
}

std::string PciAddress::BusName() const {
  return text::StrCat(text::Hex(domain, 4), ":", text::Hex(bus, 2));
}

std::string PciAddress::ToString() const {
  return text::StrCat(BusName(), ":", text::Hex(slot, 2), ".", function);
}

std::string Placement::Folder(size_t depth) const {
  std::string folder = "pci" + path.front().BusName();
  for (size_t i = 0; i < depth; ++i) text::StrAppend(&folder, "/", path[i].ToString());
  return folder;
}

std::vector<PciAddress> ParsePciPath(const std::string& text) {
  std::vector<PciAddress> path;
  for (const std::string& part : text::Split(text, "/")) {
    const std::optional<PciAddress> address = PciAddress::Parse(part);
    if (!address) return {};
    path.push_back(*address);
  }
  return path;
}

std::string Serialize(const Placement& placement) {
  std::string path;
  for (const PciAddress& address : placement.path) {
    text::StrAppend(&path, path.empty() ? "" : "/", address.ToString());
  }
  return text::StrCat(path, " ", placement.numa_node, " ", placement.bits_per_second);
}

std::optional<Placement> ParsePlacement(const std::string& text) {
  const std::vector<std::string> parts = text::Split(text, " ");
  Placement placement{ParsePciPath(parts[0])};
  const bool valid = parts.size() == 3 && !placement.path.empty() &&
                     text::ParseInteger(parts[1], &placement.numa_node) &&
                     text::ParseInteger(parts[2], &placement.bits_per_second);
  return valid ? std::optional(placement) : std::nullopt;
}

}  // namespace uroce::pmd

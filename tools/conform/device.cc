#include "tools/conform/device.h"

#include "roce/units.h"
#include "tools/report/toml_fields.h"

namespace uroce::conform {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxDeviceFileBytes = 1 << 16;

class DeviceFields : public report::TomlFields {
 public:
  using TomlFields::TomlFields;

  bool Has(const char* key) const { return table_.contains(key); }

  bool Flag(const char* key) {
    if (Has(key) && !Need(key).is_boolean())
      Refuse(Need(key), key, "give true or false, without quotes");
    return table_[key].value_or(false);
  }

  std::optional<roce::Duration> Time(const char* key) {
    if (!Has(key)) return std::nullopt;
    const roce::Parsed<roce::Duration> time =
        roce::ParseDuration(table_[key].value_or(std::string()));
    if (!time.ok() || time.value <= 0ns || time.value > 60s) {
      Refuse(Need(key), key, R"(give a time of at most 60 s in quotes, such as "10us")");
    }
    return time.value;
  }

  roce::Mac Mac(const char* key, const roce::Mac& usual) {
    if (!Has(key)) return usual;
    const std::vector<std::string> parts =
        absl::StrSplit(table_[key].value_or(std::string()), absl::ByAnyChar(":-"));
    roce::Mac mac{};
    bool sound = parts.size() == mac.size();
    for (size_t i = 0; sound && i < mac.size(); ++i) {
      const char* end = parts[i].data() + parts[i].size();
      sound = parts[i].size() == 2 && std::from_chars(parts[i].data(), end, mac[i], 16).ptr == end;
    }
    if (!sound)
      Refuse(Need(key), key, R"(give a MAC address in quotes, such as "02:00:00:00:00:02")");
    return mac;
  }

  uint32_t Supports() {
    const toml::node& node = Need("supports");
    const std::string cure = "give a list of names in quotes, out of " + NamesOfNeeds(UINT32_MAX);
    if (!node.is_array()) {
      Refuse(node, "supports", cure);
      return 0;
    }
    uint32_t needs = 0;
    for (const toml::node& word : *node.as_array()) {
      const auto* name = std::ranges::find(kNeedNames, word.value_or(std::string()));
      if (name == kNeedNames.end()) Refuse(word, "supports", cure);
      needs |= 1U << (name - kNeedNames.begin());
    }
    return needs;
  }

  DeviceFields Table(const char* key, const std::vector<const char*>& keys) {
    const toml::node& node = Need(key);
    if (!node.is_table()) Refuse(node, key, absl::StrCat("start it with [", key, "]"));
    return {node.is_table() ? *node.as_table() : table_, path_, status_, keys};
  }

  uint32_t Number24(const char* key) {
    return static_cast<uint32_t>(Number(key, roce::kLow24Bits));
  }
};

void ReadFixedQp(DeviceFields& top, Device& device) {
  DeviceFields qp = top.Table("qp", {"number", "peer", "psn"});
  DeviceFields region = top.Table("region", {"address", "length", "rkey"});
  Device::Fixed& fixed = device.fixed.emplace(Device::Fixed{});
  Opened& opened = fixed.opened;
  opened.qp = qp.Number24("number");
  fixed.peer_qp = qp.Number24("peer");
  opened.psn = qp.Has("psn") ? qp.Number24("psn") : 0;
  opened.regions = 1 << kAll;
  opened.rkeys[kAll] = static_cast<uint32_t>(region.Number("rkey", UINT32_MAX));
  const uint64_t address = region.Number("address", UINT64_MAX);
  const uint64_t length = region.Number("length", UINT64_MAX - address);
  device.region_bytes = static_cast<uint32_t>(std::min<uint64_t>(length, kBufferBytes));
  // The cases' buffer ends where the region does, so that they can test that end.
  opened.address = address + length - device.region_bytes;
  device.mtu = device.mtu != 0 ? device.mtu : QpSetup().mtu;
  if (!top.Has("supports")) device.supports = kNeedsWrite;
}

}  // namespace

absl::StatusOr<Device> ReadDevice(const std::string& path) {
  const absl::StatusOr<toml::table> root = report::ReadTomlFile(path, kMaxDeviceFileBytes);
  if (!root.ok()) return root.status();
  absl::Status status;
  DeviceFields top(*root, path, status,
                   {"ip", "mac", "peer_ip", "peer_mac", "supports", "mtu", "clock", "patience",
                    "quiet_time", "longest_wait", "qp", "region"});
  Device device{.mtu = top.Mtu(),
                .drives_clock = top.Flag("clock"),
                .patience = top.Time("patience"),
                .quiet = top.Time("quiet_time")};
  roce::Envelope& envelope = device.envelope;
  if (top.Has("ip")) envelope.destination = top.Host("ip");
  if (top.Has("peer_ip")) envelope.source = top.Host("peer_ip");
  envelope.destination_mac = top.Mac("mac", envelope.destination_mac);
  envelope.source_mac = top.Mac("peer_mac", envelope.source_mac);
  if (envelope.source.IsIpv4() != envelope.destination.IsIpv4() ||
      envelope.source == envelope.destination) {
    top.Refuse(*root, "peer_ip", "give an address other than `ip`, but of the same IP version");
  }
  if (top.Has("supports")) {
    device.supports = top.Supports();
    device.lists_cnp = (device.supports & kNeedsCnp) != 0;
  }
  device.longest_wait =
      top.Time("longest_wait").value_or(device.drives_clock ? 1ms : device.longest_wait);
  if (top.Has("qp") || top.Has("region")) ReadFixedQp(top, device);
  if (device.fixed && (device.supports & kNeedsWrite) == 0) {
    top.Refuse(*root, "supports", R"(a device with a fixed QP must support "write")");
  }
  if (!status.ok()) return status;
  return device;
}

}  // namespace uroce::conform

#include "pmd/engine/census.h"

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/channel.h"

namespace uroce::pmd {

void Census::Count(const faults::Route& route, const roce::Packet& packet) {
  constexpr size_t kMaxTallies = 1 << 16;
  const std::pair key(route.flow, faults::ExactClassOf(packet));
  if (packet.opcode == roce::kCnpOpcode ||
      (tallies_.size() == kMaxTallies && !tallies_.contains(key))) {
    return;
  }
  Tally& tally = tallies_[key];
  if (tally.packets++ > 0) return;
  const roce::Service service = roce::ServiceOf(packet.opcode);
  tally.sender = absl::StrCat(std::string(route.from.name), "\t", route.from.namesake);
  tally.reliable = service == roce::Service::kRc || service == roce::Service::kXrc ||
                   key.second >= faults::kCmClass;
}

std::string Census::Records() const {
  std::map<std::string, uint64_t> most;
  for (const auto& [key, tally] : tallies_) {
    uint64_t& packets = most[absl::StrCat(tally.sender, "\t", faults::NameOfClass(key.second), "\t",
                                          tally.reliable ? 1 : 0)];
    packets = std::max(packets, tally.packets);
  }
  std::string records;
  for (const auto& [fields, packets] : most) {
    if (records.size() > kMaxMessageBytes / 2) break;
    absl::StrAppend(&records, "packets\t0\t", fields, "\t", packets, "\n");
  }
  return records;
}

}  // namespace uroce::pmd

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tools/stats/layout.h"
#include "tools/stats/snapshot.h"

// A snapshot as lines of text. Each table is a heading and a line for each item. To fit `width` it
// gives up its least needed columns, and then cuts its lines.
namespace uroce::stats {

inline constexpr size_t kAnyWidth = SIZE_MAX;

Lines DeviceTable(const Snapshot& snapshot, size_t width);
Lines ProcessTable(const Snapshot& snapshot, std::span<const Process* const> processes,
                   size_t width);
Lines QpTable(const Snapshot& snapshot, std::span<const Qp* const> qps, size_t width);

// All three in full, with an empty line before each that has items.
std::string AllTables(const Snapshot& snapshot);

// Retransmissions, NAKs, RNR NAKs, errors and drops together.
uint64_t TroubleIn(const roce::Counters& counters);

template <typename Item>
std::vector<const Item*> PointersTo(const std::vector<Item>& items) {
  std::vector<const Item*> pointers;
  pointers.reserve(items.size());
  for (const Item& item : items) pointers.push_back(&item);
  return pointers;
}

}  // namespace uroce::stats

#include <algorithm>
#include <iterator>
#include <thread>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/clock.h"
#include "tools/report/output.h"
#include "tools/report/terminal.h"
#include "tools/report/text.h"
#include "tools/stats/command.h"
#include "tools/stats/screen.h"
#include "tools/stats/tables.h"

namespace uroce::stats {
namespace {

using roce::Counter;

enum class Order : uint8_t { kTraffic, kTrouble, kNumber };
constexpr const char* kOrderNames[] = {"traffic", "trouble", "number"};

template <typename Item>
std::vector<const Item*> Sorted(const std::vector<Item>& items, Order order) {
  if (order == Order::kNumber) return PointersTo(items);
  // Negated, so that the most come first and equals stay in order.
  std::vector<std::tuple<uint64_t, uint64_t, const Item*>> keyed;
  for (const Item& item : items) {
    const auto& [total, recent] = item.activity;
    if (order == Order::kTrouble) {
      keyed.emplace_back(~TroubleIn(recent), ~TroubleIn(total), &item);
    } else {
      keyed.emplace_back(~(recent[Counter::kTxPayloadBytes] + recent[Counter::kRxPayloadBytes]),
                         ~(recent[Counter::kTxPackets] + recent[Counter::kRxPackets]), &item);
    }
  }
  std::sort(keyed.begin(), keyed.end());
  std::vector<const Item*> sorted;
  sorted.reserve(keyed.size());
  for (const auto& [first, second, item] : keyed) sorted.push_back(item);
  return sorted;
}

std::string Title(const std::string& engine, const Snapshot& snapshot) {
  const size_t processes = snapshot.processes.size();
  return absl::StrCat(
      "engine '", engine, "': ",
      snapshot.is_cluster
          ? report::Count(snapshot.devices.size() / snapshot.devices_per_host, "host") + ", "
          : "",
      report::Count(snapshot.devices.size(), "device"), ", ", processes,
      processes == 1 ? " process, " : " processes, ", report::Count(snapshot.qps.size(), "QP"));
}

// What the user has chosen to see.
class View {
 public:
  // Returns false for the key that quits.
  bool OnKeys(std::string_view keys);
  // Exactly as many lines as the screen has.
  Lines Draw(const std::string& engine, const Snapshot& snapshot, Screen::Size size);

 private:
  Order order_ = Order::kTraffic;
  int64_t first_qp_ = 0;
  int64_t page_ = 1;
};

bool View::OnKeys(std::string_view keys) {
  constexpr int64_t kFar = 1 << 24;
  const std::pair<std::string_view, int64_t> moves[] = {
      {"\x1B[A", -1},      {"\x1BOA", -1},     {"k", -1},    {"\x1B[B", 1}, {"\x1BOB", 1}, {"j", 1},
      {"\x1B[5~", -page_}, {"\x1B[6~", page_}, {" ", page_}, {"g", -kFar},  {"G", kFar}};
  for (; !keys.empty(); keys.remove_prefix(1)) {
    if (keys[0] == 'q') return false;
    if (keys[0] == 's') {
      order_ = static_cast<Order>((static_cast<size_t>(order_) + 1) % std::size(kOrderNames));
      first_qp_ = 0;
    }
    for (const auto& [key, rows] : moves) {
      if (keys.starts_with(key)) first_qp_ += rows;
    }
  }
  return true;
}

Lines View::Draw(const std::string& engine, const Snapshot& snapshot, Screen::Size size) {
  // Each table costs an empty line and a heading. The upper two get at most a quarter each.
  constexpr size_t kTableOverhead = 2;
  const size_t share = std::max<size_t>(size.rows / 4, 1);
  Lines lines = {Title(engine, snapshot).substr(0, size.columns)};
  const auto add = [&lines](const Lines& table, size_t most) {
    if (table.size() == 1) return;
    lines.emplace_back();
    std::copy_n(table.begin(), std::min(table.size(), most + 1), std::back_inserter(lines));
  };
  add(DeviceTable(snapshot, size.columns), snapshot.qps.empty() ? size.rows : share);
  std::vector<const Process*> processes = Sorted(snapshot.processes, order_);
  processes.resize(std::min(processes.size(), share));
  add(ProcessTable(snapshot, processes, size.columns), share);
  // On a very low screen the QPs have it all.
  if (!snapshot.qps.empty() && lines.size() + kTableOverhead + 1 >= size.rows) lines.resize(1);

  const std::vector<const Qp*> qps = Sorted(snapshot.qps, order_);
  page_ = std::max<int64_t>(static_cast<int64_t>(size.rows - lines.size() - kTableOverhead - 1), 1);
  const int64_t shown = std::min(page_, std::ssize(qps));
  first_qp_ = std::clamp<int64_t>(first_qp_, 0, std::ssize(qps) - shown);
  add(QpTable(snapshot, std::span(qps).subspan(first_qp_, shown), size.columns), shown);

  std::string help = absl::StrCat("q quit   s sort: ", kOrderNames[static_cast<size_t>(order_)]);
  if (shown < std::ssize(qps)) {
    absl::StrAppend(&help, "   arrows scroll: QPs ", first_qp_ + 1, "-", first_qp_ + shown);
  }
  help += "   a/b is sent/received";
  lines.resize(size.rows - 1);
  lines.push_back(report::Paint(report::Colour::kDim, help.substr(0, size.columns)));
  return lines;
}

absl::Status Update(const TakeSnapshot& take, Snapshot& snapshot) {
  absl::StatusOr<Snapshot> next = take();
  if (!next.ok()) return next.status();
  next->CompareWith(snapshot);
  snapshot = *std::move(next);
  return absl::OkStatus();
}

absl::Status WatchOnScreen(const std::string& engine, const TakeSnapshot& take, Snapshot snapshot,
                           roce::Duration interval) {
  const Screen screen;
  View view;
  std::string keys;
  roce::Time due = pmd::Now() + interval;
  while (Screen::Show(view.Draw(engine, snapshot, Screen::size())) && Screen::Wait(due, keys) &&
         view.OnKeys(keys)) {
    if (pmd::Now() < due) continue;
    if (absl::Status status = Update(take, snapshot); !status.ok()) return status;
    due = pmd::Now() + interval;
  }
  return absl::OkStatus();
}

absl::Status PrintUpdates(const std::string& engine, const TakeSnapshot& take, Snapshot snapshot,
                          roce::Duration interval, uint32_t count) {
  for (uint64_t printed = 1;; ++printed) {
    const std::string text =
        absl::StrCat(printed > 1 ? "\n" : "", Title(engine, snapshot), "\n", AllTables(snapshot));
    if (absl::Status status = report::WriteStandardOutput(text); !status.ok()) return status;
    if (printed == count) return absl::OkStatus();
    std::this_thread::sleep_for(interval);
    if (absl::Status status = Update(take, snapshot); !status.ok()) return status;
  }
}

}  // namespace

absl::Status Watch(const std::string& engine, const TakeSnapshot& take, const TopOptions& options) {
  // The parser's range lets NaN through.
  if (!(options.interval_seconds > 0))
    return absl::InvalidArgumentError("--interval: not a number");
  const auto interval = std::chrono::duration_cast<roce::Duration>(
      std::chrono::duration<double>(options.interval_seconds));
  const bool on_screen = !options.count && Screen::IsAvailable();
  absl::StatusOr<Snapshot> first = on_screen ? TakeWithRates(take) : TakeWithRates(take, interval);
  if (!first.ok()) return first.status();
  return on_screen
             ? WatchOnScreen(engine, take, *std::move(first), interval)
             : PrintUpdates(engine, take, *std::move(first), interval, options.count.value_or(1));
}

}  // namespace uroce::stats

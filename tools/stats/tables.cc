#include "tools/stats/tables.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "pmd/ipc/settings/hosts.h"
#include "roce/explain/describe.h"
#include "roce/units.h"

namespace uroce::stats {
namespace {

using enum roce::Counter;
using roce::Counter;

constexpr std::string_view kDropPrefix = "drop_";

using enum Column::Side;

constexpr Column kActivityColumns[] = {
    {"TX", 1, kRight, 9}, {"RX", 1, kRight, 9}, {"TX PKT/S", 7}, {"RX PKT/S", 8}, {"RETRANS", 2},
    {"TIMEOUTS", 5},      {"NAKS", 3},          {"RNRS", 3},     {"ERRORS", 2},   {"CNPS", 6},
    {"RELAXED", 10},      {"ORDERED", 10},      {"DROPS", 2}};
constexpr Column kNotesColumn{"NOTES", 0, kLeft};

std::string Ascii(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

std::string Figure(double count) {
  return count < 100'000 ? absl::StrFormat("%.0f", count) : roce::FormatCount(count);
}
std::string Figure(uint64_t count) { return Figure(static_cast<double>(count)); }

std::string BitRate(double bits) { return bits == 0 ? "0" : roce::FormatRate(bits); }

std::string Size(uint64_t bytes) {
  return bytes == 0 ? "0" : roce::FormatBytes(static_cast<double>(bytes));
}

uint64_t DropsIn(const roce::Counters& counters) {
  static const std::vector<size_t> causes = [] {
    std::vector<size_t> found;
    for (size_t i = 0; i < roce::kCounterNames.size(); ++i) {
      if (roce::kCounterNames[i].starts_with(kDropPrefix)) found.push_back(i);
    }
    return found;
  }();
  uint64_t drops = 0;
  for (const size_t cause : causes) drops += counters.values[cause];
  return drops;
}

std::string DropsByCause(const roce::Counters& counters) {
  std::string text;
  for (size_t i = 0; i < counters.values.size(); ++i) {
    if (counters.values[i] == 0 || !roce::kCounterNames[i].starts_with(kDropPrefix)) continue;
    absl::StrAppend(&text, text.empty() ? "" : ", ", std::string(roce::kCounterNames[i]), " ",
                    Figure(counters.values[i]));
  }
  return text;
}

// In the order of kActivityColumns.
void AddActivity(Row& row, const Snapshot& snapshot, const Activity& activity) {
  const auto& [total, recent] = activity;
  const auto count = [&activity](Counter counter) {
    return Cell{Figure(activity.total[counter]), activity.recent[counter] > 0};
  };
  const auto sent_and_received = [&](Counter sent, uint64_t received, uint64_t lately) {
    const std::string text = Figure(activity.total[sent]) + "/" + Figure(received);
    return Cell{text == "0/0" ? "0" : text, activity.recent[sent] + lately > 0};
  };
  row.insert(row.end(),
             {{BitRate(8 * snapshot.PerSecond(activity, kTxPayloadBytes))},
              {BitRate(8 * snapshot.PerSecond(activity, kRxPayloadBytes))},
              {Figure(snapshot.PerSecond(activity, kTxPackets))},
              {Figure(snapshot.PerSecond(activity, kRxPackets))},
              count(kRetransmittedPackets),
              count(kAckTimeouts),
              sent_and_received(kSequenceNaksSent, total[kSequenceNaksReceived],
                                recent[kSequenceNaksReceived]),
              sent_and_received(kRnrNaksSent, total[kRnrNaksReceived], recent[kRnrNaksReceived]),
              count(kErrorCompletions),
              sent_and_received(kCnpsSent, total[kCnpsHandled] + total[kCnpsIgnored],
                                recent[kCnpsHandled] + recent[kCnpsIgnored]),
              {Size(total[kRelaxedOrderingBytes])},
              {Size(total[kStrictOrderingBytes])},
              {Figure(DropsIn(total)), DropsIn(recent) > 0}});
}

std::vector<Column> AroundActivity(std::vector<Column> before, std::vector<Column> after = {}) {
  before.insert(before.end(), std::begin(kActivityColumns), std::end(kActivityColumns));
  before.insert(before.end(), after.begin(), after.end());
  before.push_back(kNotesColumn);
  return before;
}

}  // namespace

uint64_t TroubleIn(const roce::Counters& counters) {
  return counters[kRetransmittedPackets] + counters[kSequenceNaksSent] +
         counters[kSequenceNaksReceived] + counters[kRnrNaksSent] + counters[kRnrNaksReceived] +
         counters[kErrorCompletions] + DropsIn(counters);
}

Lines DeviceTable(const Snapshot& snapshot, size_t width) {
  std::vector<Row> rows;
  for (const Device& device : snapshot.devices) {
    Row row = {{snapshot.FullNameOf(device.number)},
               {device.link_up ? "ACTIVE" : "DOWN", !device.link_up},
               {absl::StrCat(device.qps)}};
    AddActivity(row, snapshot, device.activity);
    row.push_back({DropsByCause(device.activity.total)});
    rows.push_back(std::move(row));
  }
  return LayOut(AroundActivity({{"DEVICE", 0, kLeft}, {"STATE", 1, kLeft}, {"QPS", 4}}),
                std::move(rows), width);
}

Lines ProcessTable(const Snapshot& snapshot, std::span<const Process* const> processes,
                   size_t width) {
  std::vector<Row> rows;
  for (const Process* process : processes) {
    Row row = {
        {absl::StrCat(process->pid)},
        {(snapshot.is_cluster ? pmd::HostName(process->host) + "/" : "") + Ascii(process->command)},
        {process->state, process->state == "stopped"},
        {absl::StrCat(process->qps)}};
    AddActivity(row, snapshot, process->activity);
    const pmd::Holdings& held = process->holdings;
    for (const uint32_t count : {held.pds, held.cqs, held.srqs, held.mrs}) {
      row.push_back({absl::StrCat(count)});
    }
    row.push_back({Size(held.registered_bytes)});
    row.push_back({DropsByCause(process->activity.total)});
    rows.push_back(std::move(row));
  }
  return LayOut(
      AroundActivity({{"PID", 0, kLeft}, {"COMMAND", 1, kLeft}, {"STATE", 2, kLeft, 8}, {"QPS", 4}},
                     {{"PDS", 11}, {"CQS", 11}, {"SRQS", 11}, {"MRS", 9}, {"REGISTERED", 9}}),
      std::move(rows), width);
}

Lines QpTable(const Snapshot& snapshot, std::span<const Qp* const> qps, size_t width) {
  std::vector<Row> rows;
  bool any_paced = false;
  for (const Qp* qp : qps) {
    const roce::QpRecord& record = qp->record;
    const std::string failure = Ascii(Describe(record.failure));
    const std::string drops = DropsByCause(record.counters);
    any_paced |= record.paced_rate != 0;
    Row row = {{absl::StrCat(record.number)},
               {snapshot.FullNameOf(record.device)},
               {absl::StrCat(record.pid)},
               {std::string(NameOf(record.type))},
               {std::string(NameOf(record.state)), !failure.empty()},
               {qp->IsConnected() ? absl::StrCat(record.peer_qp) : "-"},
               {qp->IsConnected() ? record.peer_address.ToString() : "-"}};
    AddActivity(row, snapshot, qp->activity);
    row.push_back({record.paced_rate != 0 ? BitRate(static_cast<double>(record.paced_rate)) : "-"});
    row.push_back({absl::StrCat(drops, drops.empty() || failure.empty() ? "" : "; ", failure)});
    rows.push_back(std::move(row));
  }
  return LayOut(AroundActivity({{"QP", 0, kLeft},
                                {"DEVICE", snapshot.devices.size() > 1 ? 6 : 12, kLeft},
                                {"PID", 4, kLeft},
                                {"TYPE", 4, kLeft},
                                {"STATE", 1, kLeft},
                                {"PEER", 4, kLeft},
                                {"AT", 11, kLeft}},
                               {{"PACED AT", any_paced ? 2 : 11}}),
                std::move(rows), width);
}

std::string AllTables(const Snapshot& snapshot) {
  std::string text;
  for (const Lines& table : {DeviceTable(snapshot, kAnyWidth),
                             ProcessTable(snapshot, PointersTo(snapshot.processes), kAnyWidth),
                             QpTable(snapshot, PointersTo(snapshot.qps), kAnyWidth)}) {
    if (table.size() == 1) continue;
    for (const std::string& line : table) absl::StrAppend(&text, "\n", line);
    text += "\n";
  }
  return text;
}

}  // namespace uroce::stats

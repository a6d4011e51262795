#include "tools/explore/trace.h"

#include <sys/wait.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "absl/strings/str_split.h"

namespace uroce::explore {

class Trace::Fields {
 public:
  explicit Fields(std::string_view line) : rest_(line) {}

  std::string Text() {
    const std::string_view field = rest_.substr(0, rest_.find('\t'));
    rest_.remove_prefix(std::min(field.size() + 1, rest_.size()));
    return std::string(field);
  }

  template <typename Number = int>
  Number Next() {
    const std::string text = Text();
    Number number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return number;
  }

  Stack Rest() {
    Stack stack;
    while (!rest_.empty()) {
      const std::string text = Text();
      Frame& frame = stack.emplace_back(Frame{.file = text.substr(text.find(' ') + 1)});
      std::from_chars(text.data(), text.data() + text.size(), frame.address, 16);
    }
    return stack;
  }

 private:
  std::string_view rest_;
};

std::string NameOfSignal(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? std::string("SIG") + name : "signal " + std::to_string(signal);
}

bool Process::HasEngaged(std::string_view kind) const {
  for (auto at = objects.lower_bound({std::string(kind), ""});
       at != objects.end() && at->second.kind == kind; ++at) {
    if (at->second.engaged) return true;
  }
  return false;
}

void Trace::Read(std::string_view bytes) {
  partial_line_ += bytes;
  size_t start = 0;
  for (size_t end = 0; (end = partial_line_.find('\n', start)) != std::string::npos;
       start = end + 1) {
    Fields fields(std::string_view(partial_line_).substr(start, end - start));
    const std::string kind = fields.Text();
    const pid_t pid = fields.Next();
    if (pid == 0) {
      ReadOfRun(kind, fields);
    } else if (kind != "died" || processes.contains(pid)) {
      Process& process = processes[pid];
      process.pid = pid;
      if (!ReadOfWatcher(kind, process, fields) && !cut_off_) ReadOfProgram(kind, process, fields);
    }
  }
  partial_line_.erase(0, start);
}

void Trace::ReadOfRun(std::string_view kind, Fields& fields) {
  if (kind == "ended") wait_status = fields.Next();
  if (kind == "verified") verify_status = fields.Next();
  if (kind == "resting") resting = true;
  if (kind == "moved") resting = stalled = false;
  if (kind == "finishing") finishing = true;
  if (kind == "done") done = true;
  if (kind == "strikes") {
    uint64_t& count = strikes[fields.Text()];
    count = fields.Next<uint64_t>();
  }
  if (kind == "packets") {
    packets.push_back({fields.Text(), fields.Next<uint32_t>(), fields.Text(), fields.Next() != 0,
                       fields.Next<uint64_t>()});
  }
  if (kind != "stalled") return;
  stalled = true;
  cut_off_ = fields.Next() != 0;
  for (auto& [pid, process] : processes) {
    if (process.ended_in_stall) continue;
    const auto found = gathering_.extract(pid);
    process.stall = found.empty() ? std::nullopt : std::optional(found.mapped());
  }
}

bool Trace::ReadOfWatcher(std::string_view kind, Process& process, Fields& fields) {
  if (kind == "crash" || kind == "thread") {
    const std::string name = fields.Text();
    if (!process.UsesRdma()) process.name = name;
  }
  if (kind == "crash") {
    crashes.push_back({process.pid, NameOfSignal(fields.Next()), "", fields.Rest()});
  } else if (kind == "thread") {
    Stall& stall = gathering_[process.pid];
    stall.connected = process.HasEngaged("QP");
    stall.listening = process.HasEngaged("rdma_cm id");
    const pid_t thread = fields.Next();
    if (stall.threads.empty()) process.last_stacks.clear();
    process.last_stacks.push_back(stall.threads.emplace_back(thread, fields.Rest()).second);
  } else if (kind == "asked") {
    process.asked_to_end = true;
    if (auto found = gathering_.extract(process.pid); fields.Next() != 0 && !found.empty()) {
      process.stall = std::move(found.mapped());
      process.ended_in_stall = true;
    }
  } else if (kind == "died") {
    const int status = *(process.wait_status = fields.Next());
    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    const bool asked = signal == SIGTERM || signal == SIGINT;
    process.asked_to_end |= asked;
    const bool forced = (asked || signal == SIGKILL || signal == SIGALRM) && stalled;
    process.ended_in_stall |= forced && process.stall.has_value();
    if (!process.ended_in_stall) process.stall.reset();
  } else {
    return false;
  }
  return true;
}

void Trace::ReadOfProgram(std::string_view kind, Process& process, Fields& fields) {
  stalled = false;
  if (!process.ended_in_stall) process.stall.reset();
  if (kind == "process") {
    process.name = fields.Text();
    process.namesake = fields.Next<uint32_t>();
  } else if (kind == "call" || kind == "struck") {
    Call call{fields.Text(), fields.Text(), fields.Next<uint64_t>(), fields.Next<uint64_t>()};
    if (kind == "call") call.statuses = absl::StrSplit(fields.Text(), ' ', absl::SkipEmpty());
    call.stack = fields.Rest();
    call.connected = process.HasEngaged("QP");
    process.carried_on |= any_struck_ && kind == "call" && !call.statuses.empty();
    any_struck_ |= kind == "struck";
    (kind == "call" ? process.calls : process.struck).push_back(std::move(call));
  } else if (kind == "made" || kind == "freed" || kind == "engaged") {
    const std::pair<std::string, std::string> key{fields.Text(), fields.Text()};
    if (kind == "made") process.objects[key] = {key.first, fields.Text(), ++objects_made_};
    const bool was_engaged = process.objects.contains(key) && process.objects[key].engaged;
    if (key.first == "QP" && (was_engaged || kind == "engaged")) process.has_fresh_news = false;
    if (key.first == "QP" && was_engaged && kind == "freed" && process.unheeded_news > 0) {
      --process.unheeded_news;
    }
    if (kind == "freed") process.objects.erase(key);
    if (kind == "engaged" && process.objects.contains(key)) process.objects[key].engaged = true;
    process.carried_on |= any_struck_ && kind == "made";
    process.was_connected |= kind == "engaged" && key.first == "QP";
  } else if (kind == "strict") {
    strict_errors.push_back({process.pid, fields.Text(), fields.Text(), fields.Rest()});
  } else if (kind == "exit") {
    process.wait_status = W_EXITCODE(fields.Next<uint8_t>(), 0);
    process.exited_well = process.wait_status == 0;
  } else if (kind == "told") {
    process.was_told = true;
    process.was_told_after_strike |= any_struck_;
    // Connections may outlast a port's trouble.
    if (fields.Text() != "PORT_ERR" && process.HasEngaged("QP") &&
        !std::exchange(process.has_fresh_news, true)) {
      ++process.unheeded_news;
    }
  }
  process.lost_count |= kind == "full";
}

}  // namespace uroce::explore

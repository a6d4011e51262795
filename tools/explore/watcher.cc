#include "tools/explore/watcher.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "pmd/ipc/control/fault_messages.h"
#include "pmd/ipc/control/journal.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/control/session_messages.h"
#include "pmd/ipc/os/clock.h"
#include "tools/explore/tracer.h"
#include "tools/report/output.h"

namespace uroce::explore {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kWatchInterval(50);
constexpr milliseconds kRestTime(200);
// So that `timeout 1` shows a hang too.
constexpr milliseconds kStallTimeBeforeSignal(800);
constexpr off_t kMaxOutputBytes = 16 << 20;

std::string FieldsOf(const Stack& stack) {
  std::string fields;
  for (const Frame& frame : stack) {
    absl::StrAppend(&fields, fields.empty() ? "" : "\t", absl::Hex(frame.address), " ", frame.file);
  }
  return fields;
}

off_t SizeOf(int fd) {
  struct stat file {};
  fstat(fd, &file);
  return file.st_size;
}

class Watcher : private Tracer::Listener {
 public:
  Watcher(const WatchOptions& options, const std::string& journal)
      : options_(options),
        folder_(journal.substr(0, journal.rfind('/') + 1)),
        journal_(open(journal.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC)) {
    sigemptyset(&signals_);
    for (const int signal : {SIGCHLD, SIGTERM, kCutOffSignal}) sigaddset(&signals_, signal);
    sigprocmask(SIG_BLOCK, &signals_, &inherited_mask_);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    constexpr timeval kPatience{.tv_sec = 5};
    pmd::ConnectToEngine(pmd::EngineNameFromEnvironment(), engine_);
    setsockopt(engine_.fd(), SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof kPatience);
  }

  absl::Status Run(const std::vector<std::string>& command) {
    engine_.Call(pmd::TakeCensus{});
    const absl::StatusOr<pid_t> first = tracer_.Start(command, [this] { PrepareCommand(); });
    if (!first.ok()) return first.status();
    first_ = *first;
    const int signal = Follow();
    if (signal == kCutOffSignal) NoteStall(true);
    KillAll();
    if (signal == SIGTERM) return absl::OkStatus();
    Record("finishing", 0);
    NoteEnginesPart();
    if (!options_.verify.empty() && first_status_) {
      if (absl::Status status = Verify(); !status.ok()) return status;
    }
    Record("done", 0);
    return absl::OkStatus();
  }

 private:
  struct HeldSignal {
    int signal;
    roce::Time due;
    bool stuck;
    bool sent = false;
  };

  void Append(const std::string& records) {
    own_bytes_ += std::max<ssize_t>(write(journal_.get(), records.data(), records.size()), 0);
  }
  template <typename... Fields>
  void Record(const char* kind, pid_t pid, const Fields&... fields) {
    std::string record = absl::StrCat(kind, "\t", pid);
    (absl::StrAppend(&record, "\t", fields), ...);
    if (!muted_) Append(record + "\n");
  }

  void Prepare() const {
    sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
    setpgid(0, 0);  // Scripts end with `kill 0`.
    rlimit cores{};
    getrlimit(RLIMIT_CORE, &cores);
    cores.rlim_cur = 0;
    setrlimit(RLIMIT_CORE, &cores);
    setenv("TMPDIR", (folder_ + "tmp").c_str(), 1);
  }

  void PrepareCommand() const {
    Prepare();
    for (const char* name : {"ASAN", "LSAN", "MSAN", "TSAN", "UBSAN"}) {
      const std::string variable = absl::StrCat(name, "_OPTIONS");
      const char* given = std::getenv(variable.c_str());
      const std::string options =
          absl::StrCat(variable == "ASAN_OPTIONS" ? "handle_abort=1:handle_sigill=1:" : "",
                       given != nullptr ? given : "", ":print_summary=1:log_exe_name=0:log_path='",
                       folder_, kSanitizerReportFile, "'");
      setenv(variable.c_str(), options.c_str(), 1);
    }
  }

  // Returns 0 once no process is left, or else the signal that says to stop.
  int Follow() {
    roce::Time next_look = pmd::Now() + kWatchInterval;
    while (tracer_.Serve() && !verifier_status_) {
      const timespec wait = pmd::ToTimespec(next_look - pmd::Now());
      const int signal = sigtimedwait(&signals_, nullptr, &wait);
      if (signal > 0 && signal != SIGCHLD) return signal;
      if (pmd::Now() < next_look) continue;
      next_look = pmd::Now() + kWatchInterval;
      LookForProgress();
      SendHeldSignals();
      for (const int output : {STDOUT_FILENO, verify_output_.get()}) {
        if (SizeOf(output) > kMaxOutputBytes && ftruncate(output, 0) != 0) return SIGTERM;
      }
    }
    return 0;
  }

  // Output is no progress, since a loop that hangs may print for ever.
  void LookForProgress() {
    auto progress = static_cast<uint64_t>(SizeOf(journal_.get()) - own_bytes_);
    for (const uint64_t count : engine_.Call(pmd::session::GetCounters{}).reply.values) {
      progress += count;
    }
    if (std::exchange(progress_, progress) != progress) {
      if (resting_) Record("moved", 0);
      resting_ = stalled_ = false;
      moved_at_ = pmd::Now();
    }
    const roce::Duration quiet = pmd::Now() - moved_at_;
    if (quiet >= kRestTime && !std::exchange(resting_, true)) Record("resting", 0);
    if (quiet >= kStallTime && !std::exchange(stalled_, true)) NoteStall(false);
  }

  void NoteThreads(pid_t process) {
    const std::string name = TaskOf(process).name;
    for (const auto& [thread, stack] : tracer_.StacksOf(process)) {
      Record("thread", process, name, thread.id, FieldsOf(stack));
      // Other runs go on meanwhile, and need the cores.
      if (thread.state == 'R') setpriority(PRIO_PROCESS, thread.id, PRIO_MAX / 2);
    }
  }

  void NoteStall(bool last) {
    if (muted_) return;
    for (const Task& process : Descendants()) NoteThreads(process.id);
    Record("stalled", 0, last ? 1 : 0);
  }

  void OnCrash(const Task& process, int signal, const Stack& stack) override {
    Record("crash", process.id, process.name, signal, FieldsOf(stack));
  }

  void OnEnded(pid_t id, int wait_status) override {
    held_.erase(id);
    if (id == verifier_) verifier_status_ = wait_status;
    Record("died", id, wait_status);
    if (id != first_ || muted_) return;
    first_status_ = wait_status;
    Record("ended", 0, wait_status);
  }

  bool OnAskedToEnd(pid_t process, int signal) override {
    if (const auto held = held_.find(process); held != held_.end()) return held->second.sent;
    const bool stuck = pmd::Now() - moved_at_ >= kStallTimeBeforeSignal;
    if (stuck || options_.settles) {
      held_[process] = {signal, pmd::Now() + (stuck ? milliseconds() : kSettlingTime), stuck};
      return false;
    }
    Record("asked", process, 0);
    return true;
  }

  void SendHeldSignals() {
    // Sampling a thread can change the map.
    for (const auto& [process, held] : std::map(held_)) {
      if (held.sent || held.due > pmd::Now()) continue;
      NoteThreads(process);
      if (!held_.contains(process)) continue;
      Record("asked", process, held.stuck ? 1 : 0);
      held_[process].sent = true;
      kill(process, held.signal);
    }
  }

  void KillAll() {
    muted_ = true;
    while (tracer_.Serve()) {
      for (const Task& process : Descendants()) kill(process.id, SIGKILL);
      usleep(1000);
    }
    muted_ = false;
  }

  void NoteEnginesPart() {
    Append(engine_.Call(pmd::TakeCensus{}).text);
    // Each line has a spec, its state, and "struck N".
    const std::string list = engine_.Call(pmd::ChangeFaults{}).text;
    for (const absl::string_view line : absl::StrSplit(list, '\n', absl::SkipEmpty())) {
      const std::vector<absl::string_view> fields = absl::StrSplit(line, '\t');
      if (fields.size() > 2)
        Record("strikes", 0, fields[0], absl::StripPrefix(fields[2], "struck "));
    }
  }

  absl::Status Verify() {
    engine_.Call(pmd::ChangeFaults{pmd::ChangeFaults::Action::kReplace});
    verify_output_ = pmd::Descriptor(open((folder_ + kVerifyOutputFile).c_str(),
                                          O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    const int status =
        WIFEXITED(*first_status_) ? WEXITSTATUS(*first_status_) : 128 + WTERMSIG(*first_status_);
    const absl::StatusOr<pid_t> verifier = tracer_.Start({"sh", "-c", options_.verify}, [&] {
      Prepare();
      unsetenv(pmd::kJournalVariable);
      setenv("UROCE_STATUS", absl::StrCat(status).c_str(), 1);
      dup2(verify_output_.get(), STDOUT_FILENO);
      dup2(verify_output_.get(), STDERR_FILENO);
    });
    if (!verifier.ok()) return verifier.status();
    verifier_ = *verifier;
    muted_ = true;
    while (Follow() == kCutOffSignal) {
    }
    KillAll();
    Record("verified", 0, verifier_status_.value_or(SIGKILL));
    return absl::OkStatus();
  }

  const WatchOptions& options_;
  const std::string folder_;
  const pmd::Descriptor journal_;
  pmd::Descriptor verify_output_;
  pmd::Channel engine_;
  Tracer tracer_{*this};
  sigset_t signals_{};
  sigset_t inherited_mask_{};
  pid_t first_ = 0;
  std::optional<int> first_status_;
  pid_t verifier_ = 0;
  std::optional<int> verifier_status_;
  bool muted_ = false;  // What happens now is not the command's doing.
  off_t own_bytes_ = 0;
  uint64_t progress_ = 0;
  roce::Time moved_at_ = pmd::Now();
  bool resting_ = false;
  bool stalled_ = false;
  std::map<pid_t, HeldSignal> held_;
};

}  // namespace

int Watch(const WatchOptions& options, const std::vector<std::string>& command) {
  const char* journal = std::getenv(pmd::kJournalVariable);
  const absl::Status status = journal != nullptr
                                  ? Watcher(options, journal).Run(command)
                                  : absl::FailedPreconditionError("only `uroce explore` runs this");
  return status.ok() ? 0 : report::CannotJudge(status, false);
}

}  // namespace uroce::explore

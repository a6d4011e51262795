#include "tools/explore/pool.h"

#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/control/journal.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/os/shortage.h"
#include "tools/explore/processes.h"
#include "tools/explore/watcher.h"
#include "verbs_provider/strict/rules.h"

namespace uroce::explore {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr std::chrono::milliseconds kStepTime(20);
// For a run whose time is up to take the next step.
constexpr std::chrono::seconds kTimeToFinish(30);
constexpr std::chrono::seconds kTimeToLeave(6);
constexpr size_t kIdleRunsForAJob = 8;
constexpr std::streamoff kMaxKeptBytes = 256 << 10;
// The time of a run's $TMPDIR until a file is made there.
fs::file_time_type Untouched() {
  return std::chrono::file_clock::from_sys(std::chrono::sys_seconds());
}

// Its end, if it is long.
std::string ReadKeptPart(const std::string& path) {
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  file.seekg(std::max<std::streamoff>(file.tellg() - kMaxKeptBytes, 0));
  return {std::istreambuf_iterator<char>(file), {}};
}

bool WriteSetting(const char* path, const std::string& value) {
  return static_cast<bool>(std::ofstream(path) << value << std::flush);
}

// Returns false with errno set. A user without privilege needs a user namespace for it, and stays
// the same user there.
bool EnterOwnNetwork() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWNET) != 0 &&
      (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0 ||
       !WriteSetting("/proc/self/setgroups", "deny") ||
       !WriteSetting("/proc/self/uid_map", absl::StrCat(user, " ", user, " 1")) ||
       !WriteSetting("/proc/self/gid_map", absl::StrCat(group, " ", group, " 1")))) {
    return false;
  }
  const pmd::Descriptor handle(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq loopback{.ifr_ifrn = {"lo"}};
  loopback.ifr_flags = IFF_UP;
  return ioctl(handle.get(), SIOCSIFFLAGS, &loopback) == 0;
}

[[noreturn]] void BecomeRun(pid_t search, const Words& words, const std::string& folder,
                            bool isolated) {
  // The terminal's signals are for the search alone.
  setpgid(0, 0);
  const int output = open((folder + "/output").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
  closefrom(STDERR_FILENO + 1);
  setenv(pmd::kJournalVariable, (folder + "/journal").c_str(), 1);
  // The errors that a search provokes are not those of a run around it.
  unsetenv(verbs_provider::strict::kTallyVariable);
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const bool ready = !isolated || EnterOwnNetwork();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  // No signal comes for a search that was killed before that.
  if (getppid() != search) _exit(1);
  if (ready) execv(arguments[0], arguments.data());
  std::fprintf(stderr, "uroce: cannot %s: %s\n", ready ? "start a run" : "make a network namespace",
               pmd::ErrorText(errno).c_str());
  _exit(1);
}

void Collect(Run& run) {
  const std::string& folder = run.folder->path();
  run.output = ReadKeptPart(folder + "/output");
  run.verify_output = ReadKeptPart(absl::StrCat(folder, "/", kVerifyOutputFile));
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().stem() != kSanitizerReportFile) continue;
    run.sanitizer_reports[std::atoi(entry.path().extension().c_str() + 1)] =
        ReadKeptPart(entry.path());
  }
  if (!run.trial.capture) run.folder.reset();
}

}  // namespace

ScratchFolder::ScratchFolder(const std::string& parent) : path_(parent + "/uroce-explore.XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) path_.clear();
}

ScratchFolder::~ScratchFolder() {
  std::error_code error;
  if (!path_.empty()) fs::remove_all(path_, error);
}

Words Recipe::OptionsFor(const Trial& trial) const {
  Words words = options;
  if (trial.strict && !is_strict) words.emplace_back("--strict");
  for (const Injection& fault : trial.faults) words.insert(words.end(), {"--fault", fault.Spec()});
  return words;
}

Pool::Pool(const Recipe& recipe, Policy& policy) : recipe_(recipe), policy_(policy) {
  sigemptyset(&signals_);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) {
    // What `nohup` has us ignore would come all the same once it is blocked.
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (signal != SIGHUP || action.sa_handler != SIG_IGN) sigaddset(&signals_, signal);
  }
  sigprocmask(SIG_BLOCK, &signals_, &inherited_mask_);
  // Engines are nobody's children.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

// The signals stay blocked, so that a second one does not lose the findings.
Pool::~Pool() {
  for (const Active& active : active_) kill(active.pid, SIGTERM);
  const roce::Time deadline = pmd::Now() + kTimeToLeave;
  for (pid_t ended = 0; (ended = waitpid(-1, nullptr, WNOHANG)) >= 0;) {
    if (ended > 0) continue;
    if (pmd::Now() > deadline) {
      for (const Task& process : Descendants()) kill(process.id, SIGKILL);
    }
    usleep(2000);
  }
}

bool Pool::HasRoom() const {
  const auto is_busy = [this](const Active& active) { return !policy_.IsIdle(*active.run); };
  return active_.size() < (jobs_ == 1 ? 1 : jobs_ * kIdleRunsForAJob) &&
         static_cast<size_t>(std::ranges::count_if(active_, is_busy)) < jobs_;
}

Words Pool::WordsFor(const Run& run) {
  namespace strict = verbs_provider::strict;
  std::error_code error;
  const std::string self = fs::read_symlink("/proc/self/exe", error);
  // The parent is the process that the user has started.
  Words words = {self, "run", "--name", absl::StrCat("explore-", getppid(), "-", ++runs_started_)};
  const auto add = [&words](const Words& more) {
    words.insert(words.end(), more.begin(), more.end());
  };
  add(recipe_.OptionsFor(run.trial));
  // It strikes nothing, but sends the frames the way that they take in all other runs.
  if (run.trial.faults.empty()) add({"--fault", "loss=0,retry=99"});
  if (run.trial.capture) add({"--pcap", run.CapturePath()});
  // Warnings are no findings, and their stacks are slow to print.
  for (const strict::RuleInfo& rule : strict::kRules) {
    if (rule.severity == strict::Severity::kWarning) add({"--suppress", std::string(rule.name)});
  }
  add({"--", self, kWatchCommand});
  if (!recipe_.verify.empty()) add({"--verify=" + recipe_.verify});
  if (run.trial.settles) add({"--settle"});
  add({"--"});
  add(recipe_.command);
  return words;
}

absl::Status Pool::Start(const Trial& trial, std::function<void(const RunPointer&)> on_end) {
  std::error_code error;
  const fs::path parent = fs::absolute(fs::temp_directory_path(error), error);
  Active active{std::make_shared<Run>(), std::move(on_end)};
  Run& run = *active.run;
  run.trial = trial;
  run.folder = std::make_unique<ScratchFolder>(parent.empty() ? "/tmp" : parent);
  const std::string& folder = run.folder->path();
  if (!folder.empty() && mkdir((folder + "/tmp").c_str(), 0700) == 0) {
    fs::last_write_time(folder + "/tmp", Untouched(), error);
    active.journal =
        pmd::Descriptor(open((folder + "/journal").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
  }
  if (!active.journal.valid()) {
    return absl::UnavailableError(
        absl::StrCat("cannot make a folder in ", parent.string(), ": ", pmd::ErrorText(errno)));
  }
  const Words words = WordsFor(run);
  active.started = pmd::Now();
  const pid_t search = getpid();
  active.pid = fork();
  if (active.pid < 0) return absl::UnavailableError("cannot start a run: " + pmd::ErrorText(errno));
  if (active.pid == 0) {
    sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
    BecomeRun(search, words, folder, isolated_);
  }
  active_.push_back(std::move(active));
  return absl::OkStatus();
}

void Pool::Update(Active& active) {
  Run& run = *active.run;
  const bool had_ended = run.trace.wait_status && !run.trace.finishing;
  const bool was_finishing = run.trace.finishing;
  std::array<char, 1 << 16> block;
  for (ssize_t size = 0; (size = read(active.journal.get(), block.data(), block.size())) > 0;) {
    run.trace.Read({block.data(), static_cast<size_t>(size)});
  }
  const roce::Duration step = pmd::Now() - active.started - run.elapsed;
  run.elapsed += step;
  if (had_ended) run.since_command_ended += step;
  if (was_finishing) run.finishing_for += step;
  if (run.trace.finishing && !was_finishing) active.deadline = roce::kNever;
  run.stalled_for = run.trace.stalled ? run.stalled_for + step : roce::Duration();
}

void Pool::Step() {
  const timespec wait = pmd::ToTimespec(kStepTime);
  const int signal = sigtimedwait(&signals_, nullptr, &wait);
  interrupted_ |= signal > 0 && signal != SIGCHLD;
  for (pid_t pid = 0; (pid = waitpid(-1, nullptr, WNOHANG)) > 0;) {
    const auto found = std::ranges::find(active_, pid, &Active::pid);
    if (found == active_.end()) continue;
    Active ended = std::move(*found);
    active_.erase(found);
    Update(ended);
    std::error_code error;
    tmpdir_is_used_ |=
        fs::last_write_time(ended.run->folder->path() + "/tmp", error) != Untouched();
    Collect(*ended.run);
    ended.on_end(ended.run);
  }
  for (Active& active : active_) {
    Update(active);
    Run& run = *active.run;
    const bool timed_out = policy_.HasTimedOut(run);
    if (timed_out) active.deadline = std::min(active.deadline, pmd::Now() + kTimeToFinish);
    if (pmd::Now() > active.deadline) kill(active.pid, SIGKILL);
    if (timed_out && run.trace.finishing && !run.trace.verify_status && !recipe_.verify.empty() &&
        !std::exchange(run.verify_timed_out, true)) {
      kill(active.pid, SIGTERM);
    }
    if (run.cut_off || run.trace.finishing || !(timed_out || policy_.IsOver(run))) continue;
    run.cut_off = true;
    run.timed_out = timed_out;
    kill(active.pid, kCutOffSignal);
  }
}

}  // namespace uroce::explore

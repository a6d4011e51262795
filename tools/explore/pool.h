#pragma once

#include <csignal>
#include <functional>
#include <list>
#include <memory>

#include "absl/status/statusor.h"
#include "pmd/ipc/os/descriptor.h"
#include "roce/time.h"
#include "tools/explore/trace.h"
#include "tools/explore/trial.h"

namespace uroce::explore {

// A folder that goes with this.
class ScratchFolder {
 public:
  // Its path is empty if it cannot be made.
  explicit ScratchFolder(const std::string& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// A trial, and what has come of it so far.
struct Run {
  // Where the capture is, if the trial has one.
  std::string CapturePath() const { return folder->path() + "/capture.pcapng"; }

  Trial trial;
  Trace trace;
  roce::Duration elapsed{};
  roce::Duration since_command_ended{};
  roce::Duration stalled_for{};
  roce::Duration finishing_for{};  // That is mostly --verify.
  bool cut_off = false;
  bool timed_out = false;  // It was cut off only when all its time was up.
  bool verify_timed_out = false;

  // These are there once it has ended.
  std::string output;
  std::string verify_output;
  std::map<pid_t, std::string> sanitizer_reports;
  std::unique_ptr<ScratchFolder> folder;
};
using RunPointer = std::shared_ptr<Run>;

// What all runs have in common.
struct Recipe {
  // The words of `uroce run` before `--`, as a user would give them to repeat a trial.
  std::vector<std::string> OptionsFor(const Trial& trial) const;

  std::vector<std::string> options;
  bool is_strict = false;  // Those have --strict.
  std::vector<std::string> command;
  std::string verify;
};

// Carries out runs side by side, each with an engine and a watcher of its own.
class Pool {
 public:
  class Policy {
   public:
    virtual ~Policy() = default;
    // Whether it probably only waits now, so that another run can have its core.
    virtual bool IsIdle(const Run& run) = 0;
    virtual bool HasTimedOut(const Run& run) = 0;
    // Whether nothing is to be learnt from letting it go on.
    virtual bool IsOver(const Run& run) = 0;
  };

  Pool(const Recipe& recipe, Policy& policy);
  // Ends all runs, and waits until none of their processes is left.
  ~Pool();

  void SetJobs(size_t jobs) { jobs_ = jobs; }
  // Gives each run a network namespace of its own, so that their ports do not collide.
  void SetIsolated(bool isolated) { isolated_ = isolated; }

  bool HasRoom() const;
  bool empty() const { return active_.empty(); }
  // Whether a signal has asked this process to end.
  bool interrupted() const { return interrupted_; }
  // Whether any run has made a file in its $TMPDIR.
  bool tmpdir_is_used() const { return tmpdir_is_used_; }

  absl::Status Start(const Trial& trial, std::function<void(const RunPointer&)> on_end);
  // Waits for a moment, and deals with what the runs have done.
  void Step();

 private:
  struct Active {
    RunPointer run;
    std::function<void(const RunPointer&)> on_end;
    pid_t pid = 0;
    pmd::Descriptor journal;
    roce::Time started;
    roce::Time deadline = roce::kNever;
  };

  std::vector<std::string> WordsFor(const Run& run);
  void Update(Active& active);

  const Recipe& recipe_;
  Policy& policy_;
  size_t jobs_ = 1;
  bool isolated_ = false;
  bool interrupted_ = false;
  bool tmpdir_is_used_ = false;
  uint64_t runs_started_ = 0;
  sigset_t signals_{};
  sigset_t inherited_mask_{};
  std::list<Active> active_;
};

}  // namespace uroce::explore

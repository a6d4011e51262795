#pragma once

#include "tools/explore/result.h"
#include "tools/explore/runner.h"

namespace uroce::explore {

// Turns the run that first showed a symptom into a finding.
class Shrinker {
 public:
  struct Parts {
    const Recipe& recipe;
    Runner& runner;
    Judge& judge;
    Symbols& symbols;
  };

  Shrinker(const Parts& parts, RunPointer run, Symptom symptom)
      : parts_(parts), run_(std::move(run)), symptom_(std::move(symptom)), trial_(run_->trial) {}

  // Finds the fewest and plainest faults that show the symptom, and measures how often they do. If
  // the runner stops, what is known by then stands.
  void Shrink();

  // False if it looks like an accident of timing.
  bool IsReal() const;
  Finding ToFinding() const;
  // Empty if there is none. It lasts as long as this.
  std::string CapturePath() const { return run_->trial.capture ? run_->CapturePath() : ""; }

 private:
  // Returns the runs that show the symptom.
  std::vector<RunPointer> Showing(const Trial& trial, size_t times);
  void DropFaults();
  std::vector<Trial> SpellingsOf(const Trial& trial) const;
  void Measure();
  void Record();

  Parts parts_;
  RunPointer run_;
  Symptom symptom_;
  Trial trial_;
  size_t repeats_ = 0;
  size_t tries_ = 0;
  bool refuted_ = false;
};

}  // namespace uroce::explore

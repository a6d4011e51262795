#include <algorithm>
#include <cmath>

#include "roce/congestion/config.h"
#include "roce/congestion/rate_control.h"

namespace uroce::roce {
namespace {

// The reaction point of Zhu et al., section 3.1 and figure 7.
class Dcqcn : public RateControl {
 public:
  Dcqcn(const CongestionConfig& config, Time now)
      : parameters_(config.dcqcn),
        line_rate_(config.line_rate),
        current_(line_rate_),
        target_(line_rate_),
        cut_at_(now) {}

  double rate() const override { return current_; }
  // Halving the distance never quite arrives.
  bool Recovered() const override { return current_ >= line_rate_ * 0.999; }

  void OnCnp(Time now) override {
    // Only a cut reads alpha, so its timer's decays are all made here.
    const double keep = 1 - parameters_.gain;
    alpha_ *= std::pow(keep, static_cast<double>((now - cut_at_) / periods_.alpha));
    target_ = current_;
    current_ = std::max(current_ * (1 - alpha_ / 2), std::min(parameters_.min_rate, line_rate_));
    alpha_ = keep * alpha_ + parameters_.gain;
    cut_at_ = now;
    timer_steps_ = byte_steps_ = 0;
    bytes_ = 0;
    periods_ = {parameters_.alpha_period, parameters_.increase_period};
  }

  void OnCnpWasForLoss() override { periods_ = parameters_.after_loss.value_or(periods_); }

  void OnSent(uint64_t bytes) override {
    for (bytes_ += bytes; bytes_ >= parameters_.increase_bytes;
         bytes_ -= parameters_.increase_bytes) {
      ++byte_steps_;
      Increase();
    }
  }

  Time deadline() const override { return cut_at_ + periods_.increase * (timer_steps_ + 1); }

  void OnTimer() override {
    ++timer_steps_;
    Increase();
  }

 private:
  void Increase() {
    const auto [fewer, more] = std::minmax(timer_steps_, byte_steps_);
    if (fewer > parameters_.fast_recovery_steps) {
      target_ += parameters_.hyper_step;
    } else if (more > parameters_.fast_recovery_steps) {
      target_ += parameters_.additive_step;
    }
    target_ = std::min(target_, line_rate_);
    current_ = (current_ + target_) / 2;
  }

  const DcqcnParameters& parameters_;
  const double line_rate_;
  DcqcnParameters::Periods periods_{parameters_.alpha_period, parameters_.increase_period};
  double current_;
  double target_;
  double alpha_ = 1;
  Time cut_at_;
  int64_t timer_steps_ = 0;
  int64_t byte_steps_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<RateControl> MakeDcqcn(const CongestionConfig& config, Time now) {
  return std::make_unique<Dcqcn>(config, now);
}

}  // namespace uroce::roce

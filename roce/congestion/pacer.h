#pragma once

#include <algorithm>
#include <cmath>
#include <memory>

#include "roce/congestion/config.h"
#include "roce/congestion/rate_control.h"

namespace uroce::roce {

// Bytes are sent first and paid for afterwards, so a packet's size need not be known beforehand.
class TokenBucket {
 public:
  TokenBucket(Time now, Duration burst) : filled_at_(now), burst_(burst) {}

  bool InDebt() const { return credit_ < 0; }
  void Charge(uint64_t bytes) { credit_ -= static_cast<double>(bytes); }

  // It saves up to its burst, or `least_depth` bytes if that is more.
  void Fill(Time now, double rate, double least_depth = 0) {
    const auto bytes_in = [rate](Duration time) {
      return static_cast<double>(time.count()) * rate / kBitNanosecondsPerByte;
    };
    credit_ =
        std::min(credit_ + bytes_in(now - filled_at_), std::max(bytes_in(burst_), least_depth));
    filled_at_ = now;
  }

  // For a bucket in debt. It is later than the last Fill().
  Time PaidAt(double rate) const {
    return filled_at_ + Duration(std::llround(std::ceil(-credit_ * kBitNanosecondsPerByte / rate)));
  }

 private:
  static constexpr double kBitNanosecondsPerByte = 8e9;

  double credit_ = 0;
  Time filled_at_;
  Duration burst_;
};

// Holds one QP to the rate that its RateControl gives.
class Pacer {
 public:
  Pacer(const CongestionConfig& config, Time now)
      : control_(config.scheme(config, now)), bucket_(now, config.burst) {
    OnCnp(now);
  }

  // Catches up with the time, for the calls below. Returns false if the QP has recovered.
  bool Advance(Time now) {
    while (!control_->Recovered() && control_->deadline() <= now) {
      Fill(control_->deadline());
      control_->OnTimer();
    }
    Fill(now);
    return !control_->Recovered();
  }

  double rate() const { return control_->rate(); }
  bool Holds() const { return bucket_.InDebt(); }
  // When to ask Holds() again.
  Time NextChance() const { return std::min(bucket_.PaidAt(rate()), control_->deadline()); }

  void OnCnp(Time now) { control_->OnCnp(cnp_at_ = now); }
  // ConnectX NICs send a CNP with each NAK for a loss. Either may be the first to arrive.
  void OnLossReported(Time at) {
    constexpr Duration kTogether = std::chrono::microseconds(200);
    if (at > cnp_at_ - kTogether && at < cnp_at_ + kTogether) control_->OnCnpWasForLoss();
  }
  void OnSent(uint64_t bytes) {
    bucket_.Charge(bytes);
    control_->OnSent(bytes);
    last_bytes_ = static_cast<double>(bytes);
  }

 private:
  // A packet's worth is saved, so that waiting for another QP's packet costs no rate.
  void Fill(Time now) { bucket_.Fill(now, rate(), last_bytes_); }

  std::unique_ptr<RateControl> control_;
  TokenBucket bucket_;
  double last_bytes_ = 0;
  Time cnp_at_;
};

// Holds the growth of a count of bytes to a fixed rate.
class RateLimit {
 public:
  RateLimit(double rate, const uint64_t& bytes, Time now, Duration burst)
      : rate_(rate), bytes_(bytes), charged_(bytes), bucket_(now, burst) {}

  // Returns when more may be moved, which is `now` if it may be at once.
  Time OpensAt(Time now) {
    bucket_.Charge(bytes_ - charged_);
    charged_ = bytes_;
    bucket_.Fill(now, rate_);
    return bucket_.InDebt() ? bucket_.PaidAt(rate_) : now;
  }

 private:
  double rate_;
  const uint64_t& bytes_;
  uint64_t charged_;
  TokenBucket bucket_;
};

}  // namespace uroce::roce

#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "roce/time.h"

// Rates are in bits a second on the wire, with each frame's FCS, preamble and gap.
namespace uroce::roce {

// The defaults are those of Zhu et al., SIGCOMM 2015, which gives no value for the last two.
struct DcqcnParameters {
  double gain = 1.0 / 256;  // g
  Duration alpha_period = std::chrono::microseconds(55);
  Duration increase_period = std::chrono::microseconds(55);
  uint64_t increase_bytes = 10'000'000;
  uint32_t fast_recovery_steps = 5;
  double additive_step = 40e6;
  double hyper_step = 400e6;
  double min_rate = 1e6;
  // If set, these take the two periods' place after a CNP that came with a report of a loss.
  struct Periods {
    Duration alpha, increase;
  };
  std::optional<Periods> after_loss{};
};

class RateControl;
struct CongestionConfig;

// Makes the state of a QP that gets its first CNP. The config outlives it.
using RateScheme = std::unique_ptr<RateControl> (*)(const CongestionConfig& config, Time now);
std::unique_ptr<RateControl> MakeDcqcn(const CongestionConfig& config, Time now);

// The defaults suit a live device. All periods, steps and rates must be above zero.
struct CongestionConfig {
  // Packets are ECN-capable, and marked ones are answered with CNPs.
  bool ecn = true;
  Duration cnp_interval = std::chrono::microseconds(50);
  uint8_t cnp_dscp = 48;

  RateScheme scheme = MakeDcqcn;  // Null ignores CNPs.
  DcqcnParameters dcqcn{};
  // A QP's first cut starts from this, and its pacing ends here.
  double line_rate = 25e9;
  // A sender that is woken this late still keeps its rate. Simulated time needs none.
  Duration burst = std::chrono::microseconds(250);
};

}  // namespace uroce::roce

#pragma once

#include <cstdint>

#include "roce/time.h"

namespace uroce::roce {

// Decides the rate of one QP, from its first CNP until it has recovered.
class RateControl {
 public:
  virtual ~RateControl() = default;

  virtual double rate() const = 0;
  // The QP then drops this object, and is no longer paced.
  virtual bool Recovered() const = 0;

  virtual void OnCnp(Time now) = 0;
  // The last CNP was about a lost packet, not a marked one.
  virtual void OnCnpWasForLoss() {}
  virtual void OnSent(uint64_t bytes) = 0;

  // OnTimer() is called once for each deadline, maybe late, but before any later CNP or packet.
  virtual Time deadline() const = 0;
  virtual void OnTimer() = 0;
};

}  // namespace uroce::roce

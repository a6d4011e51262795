#pragma once

#include <cstdint>

#include "roce/wire/packet.h"

namespace uroce::roce {

// A resolved address vector.
struct Path {
  Envelope envelope;          // A source port of 0 lets each QP derive its own.
  uint32_t datagram_mtu = 0;  // The port's active MTU, which limits UD messages.
  uint32_t device = 0;        // These two mean something only to the Host.
  bool local = false;
};

}  // namespace uroce::roce

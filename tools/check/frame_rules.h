#pragma once

#include <optional>

#include "tools/capture/frame.h"
#include "tools/check/findings.h"

// The rules that a frame can be held to by itself.
namespace uroce::check {

constexpr bool IsPathMtu(uint64_t bytes) {
  return std::has_single_bit(bytes) && bytes >= roce::kMinPathMtu && bytes <= roce::kMaxPathMtu;
}

// Why a receiver would drop the frame before it looked at the PSN.
std::optional<Claim> CheckFraming(const capture::Frame& frame);

// What is wrong with the fields of a frame whose framing is sound.
std::optional<Claim> CheckFields(const capture::Frame& frame);

}  // namespace uroce::check

#pragma once

#include <string_view>

// The pcapng comments with which the engine marks what a fault did to a frame, and which the
// readers of captures look for. The fault's spec follows each.
namespace uroce::capture_file {

// These two never reached their receiver.
inline constexpr std::string_view kDroppedMark = "uroce: dropped by fault ";
inline constexpr std::string_view kCorruptedMark = "uroce: dropped as corrupted by fault ";

inline constexpr std::string_view kDuplicatedMark = "uroce: a copy made by fault ";
inline constexpr std::string_view kReorderedMark = "uroce: held back by fault ";
inline constexpr std::string_view kWithheldMark = "uroce: denied a receive by fault ";
inline constexpr std::string_view kCongestedMark = "uroce: ECN-marked by fault ";

}  // namespace uroce::capture_file

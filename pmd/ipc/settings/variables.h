#pragma once

// The environment variables through which a run instructs its programs.
namespace uroce::pmd {

inline constexpr char kRootVariable[] = "UROCE_ROOT";  // The engine's runtime folder.

// --quiet, --verbose, --log and --log-format belong to a run, not to its engine.
inline constexpr char kQuietVariable[] = "UROCE_QUIET";           // On unless empty or 0.
inline constexpr char kVerboseVariable[] = "UROCE_VERBOSE";       // Likewise.
inline constexpr char kLogVariable[] = "UROCE_LOG";               // An absolute path.
inline constexpr char kLogFormatVariable[] = "UROCE_LOG_FORMAT";  // Text unless it is "json".

}  // namespace uroce::pmd

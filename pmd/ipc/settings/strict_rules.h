#pragma once

// The rules of --strict that the engine follows, by the names that --suppress gives them.
namespace uroce::pmd {

inline constexpr char kNoClosedQpAcksRule[] = "no-closed-qp-acks";

}  // namespace uroce::pmd

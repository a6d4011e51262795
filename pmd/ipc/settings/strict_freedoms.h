#pragma once

// The freedoms of --strict that the engine takes, by the names that --suppress gives them.
namespace uroce::pmd {

inline constexpr char kNoClosedQpAcksRule[] = "no-closed-qp-acks";

}  // namespace uroce::pmd

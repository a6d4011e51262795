#pragma once

#include <string>

#include "roce/explain/explanation.h"
#include "roce/reasons/reason.h"

// Puts reasons into words. The transport never calls this; whoever runs it does.
namespace uroce::roce {

// Such as "INIT to RTR lacks IBV_QP_MIN_RNR_TIMER". Empty for an empty reason.
std::string Describe(const Reason& reason);

// The line for what Observer::Explain() was told. Its message begins with "QP 17: ".
Explanation ExplanationOf(uint32_t qp, const Reason& reason);

// The line for a call of libibverbs or librdmacm that failed. `object` is what the call was about,
// or empty. The reason is given in words as `why`, or else as `details`.
Explanation ExplanationOfRefusal(const std::string& object, const std::string& verb, int error,
                                 const std::string& why, const Reason& details = {});

}  // namespace uroce::roce

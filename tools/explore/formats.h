#pragma once

#include "absl/status/statusor.h"
#include "tools/explore/result.h"

namespace uroce::explore {

// text.cc
const char* NameOf(Outcome outcome);
// Such as "10 of 10 runs".
std::string RepeatsOf(const Finding& finding);
// All that is known of it but its output.
std::string ReportOf(const Finding& finding);
// Whole sentences on what the search has left out.
std::vector<std::string> RemarksOn(const Result& result);
std::string ToText(const Result& result);
std::string ToJunit(const Result& result);
std::string JunitOfError(const std::string& why);

// json.cc
std::string ToJson(const Result& result);
std::string CaseToJson(const Injections& faults);
absl::StatusOr<Injections> CaseFromJson(const std::string& text);

// page.cc
std::string ToHtml(const Result& result);

}  // namespace uroce::explore

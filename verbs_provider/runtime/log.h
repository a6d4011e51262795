#pragma once

#include "roce/explain/explanation.h"

// Explanations for the user. They go to stderr unless --quiet is given, or with --log to that file.
// These take no lock and keep errno, so any thread may call them, also in a forked child.
namespace uroce::verbs_provider {

// Prints a line, as in Say({"port-down", "the link has gone down", {{"device", name}}}). Its code
// needs a row in docs/log-codes.md. Lines that differ only in their numbers are printed a few
// times, and then counted.
void Say(const roce::Explanation& line);

// Say(), but only with --verbose: for what correct programs cause, as when they probe a limit.
void SayIfVerbose(const roce::Explanation& line);

// For a report whose message may have several lines. Its repeats are all printed.
void SayInFull(const roce::Explanation& report, bool even_if_quiet = true);

}  // namespace uroce::verbs_provider

#include "tools/explore/judge.h"

#include <sys/wait.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace uroce::explore {
namespace {

using absl::StrCat;

constexpr size_t kMaxQuotedLetters = 100;
constexpr size_t kMaxReportLines = 120;
constexpr size_t kMaxLeaksShown = 8;

bool HasFailedCall(const Run& run, const Process& process) {
  return std::ranges::any_of(run.trial.faults, [&](const Injection& fault) {
    return fault.effect.starts_with("fail=") && StruckCall(process, fault) != nullptr;
  });
}

// Whether it has heard of the trouble, from a call that failed, a completion or an event.
bool Knows(const Run& run, const Process& process) {
  // The journal does not say when a fault of packets strikes.
  const bool of_calls = std::ranges::all_of(run.trial.faults, &Injection::call);
  return (of_calls ? process.was_told_after_strike : process.was_told) ||
         HasFailedCall(run, process);
}

bool AllStruck(const Run& run) {
  return std::ranges::all_of(run.trial.faults, [&run](const Injection& fault) {
    const auto strikes = run.trace.strikes.find(fault.Spec());
    return strikes != run.trace.strikes.end() && strikes->second > 0;
  });
}

// The lines of each report in a file. Some sanitizers carry on after one.
std::vector<std::vector<std::string>> ReportsIn(const std::string& file) {
  std::vector<std::vector<std::string>> reports;
  std::vector<std::string> lines;
  for (const absl::string_view line : absl::StrSplit(file, '\n', absl::SkipEmpty())) {
    lines.emplace_back(line);
    if (absl::StartsWith(line, "SUMMARY: ")) reports.push_back(std::exchange(lines, {}));
  }
  if (!reports.empty()) reports.back().insert(reports.back().end(), lines.begin(), lines.end());
  return reports;
}

// The report's own summary, and its first frame outside the sanitizer.
Symptom SymptomOfReport(std::vector<std::string> lines) {
  Symptom symptom{.kind = "sanitizer"};
  std::string frame;
  for (const std::string& line : lines) {
    const size_t in = line.find(" in ");
    const auto has = [&line](const char* part) { return absl::StrContains(line, part); };
    if (frame.empty() && line.starts_with("    #") && in != std::string::npos &&
        !has("sanitizer") && !has("libc") && !has("/sysdeps/") && !has("liburoce") &&
        !has("/usr/include/") && !has("libibverbs") && !has("librdmacm") &&
        !has("verbs_provider/") && !has("__interceptor")) {
      frame = line.substr(in + 4);
    }
    if (symptom.title.empty() && line.starts_with("SUMMARY: ")) symptom.title = line.substr(9);
  }
  const std::vector<std::string> words = absl::StrSplit(symptom.title, ' ');
  if (absl::StrContains(symptom.title, "leaked")) {
    symptom.title = "LeakSanitizer: memory leaked in " + frame;
  } else if (!frame.empty() && words.size() > 2 && words[0] == "AddressSanitizer:") {
    symptom.title = StrCat(words[0], " ", words[1], " in ", frame);
  }
  symptom.signature = symptom.title;
  lines.resize(std::min(lines.size(), kMaxReportLines));
  symptom.exhibits = {{"The sanitizer's report", lines}};
  return symptom;
}

}  // namespace

std::string DescribeEnd(int wait_status) {
  return WIFEXITED(wait_status) ? StrCat("exited with ", WEXITSTATUS(wait_status))
                                : "was killed by " + NameOfSignal(WTERMSIG(wait_status));
}

const Call* StruckCall(const Process& process, const Injection& fault) {
  const auto found = std::ranges::find_if(process.struck, [&fault](const Call& call) {
    return call.verb == fault.verb &&
           (fault.site.empty() ? call.ordinal == fault.call
                               : call.site == fault.site && call.nth == fault.call);
  });
  return found != process.struck.end() ? &*found : nullptr;
}

Verdict Judge::Of(const Run& run) {
  const Trace& trace = run.trace;
  if (!trace.done) return {Outcome::kBroken};
  std::vector<Symptom> symptoms = Mishaps(run);
  std::erase_if(symptoms, [this](const Symptom& symptom) { return IsOld(symptom); });
  // Each of these is apt to bring the later ones with it.
  const auto add = [&](std::optional<Symptom> symptom) {
    if (symptom && symptoms.empty() && !IsOld(*symptom)) symptoms.push_back(*std::move(symptom));
  };
  add(Hang(run));
  if (trace.verify_status.value_or(0) != 0) {
    const std::string line = FirstNewLine(run.verify_output);
    const std::string end =
        run.verify_timed_out ? "did not end" : DescribeEnd(*trace.verify_status);
    add(Symptom{
        "verify",
        run.verify_timed_out ? end : GistOf(line),
        StrCat("--verify ", end, line.empty() ? "" : ": ", line),
        "",
        {{"The output of --verify", absl::StrSplit(run.verify_output, '\n', absl::SkipEmpty())}}});
  }
  if (AreHidden(run.trial.faults) && AllStruck(run)) add(Failure(run));
  for (const auto& [pid, process] : trace.processes) add(Leak(run, process));

  for (Symptom& symptom : symptoms) symptom.signature.insert(0, symptom.kind + " ");
  if (!symptoms.empty()) return {Outcome::kFinding, symptoms};
  if (!AllStruck(run)) return {Outcome::kMissed};
  if (!trace.wait_status) return {Outcome::kStranded};
  return {*trace.wait_status == 0 ? Outcome::kPassed : Outcome::kErrorExit};
}

bool Judge::IsOld(const Symptom& symptom) const {
  return baseline_.signatures.contains(StrCat(symptom.kind, " ", symptom.signature));
}

std::vector<Symptom> Judge::Mishaps(const Run& run) {
  std::vector<Symptom> symptoms;
  std::set<pid_t> reported;
  for (const auto& [pid, file] : run.sanitizer_reports) {
    const auto process = run.trace.processes.find(pid);
    const bool known = process != run.trace.processes.end();
    std::set<std::string> seen;
    for (const std::vector<std::string>& report : ReportsIn(file)) {
      Symptom symptom = SymptomOfReport(report);
      // What a process that gives up leaves to the kernel is no leak.
      const bool excused =
          symptom.title.starts_with("LeakSanitizer") && (!known || !process->second.exited_well);
      if (excused || IsOld(symptom) || !seen.insert(symptom.signature).second) continue;
      if (known) symptom.process = process->second.name;
      symptoms.push_back(std::move(symptom));
      reported.insert(pid);
    }
  }
  for (const Mishap& crash : run.trace.crashes) {
    if (reported.contains(crash.pid)) continue;
    const std::string& name = run.trace.processes.at(crash.pid).name;
    // The caller counts too, since many paths can end in one helper that aborts.
    std::vector<std::string> places;
    for (const Source& source : symbols_.SourcesOf(crash.stack)) {
      if (source.IsCause() && places.size() < (crash.what == "SIGABRT" ? 2 : 1)) {
        places.push_back(source.Brief());
      }
    }
    symptoms.push_back({"crash",
                        StrCat(name, " ", absl::StrJoin(places, " ")),
                        StrCat(crash.what, " in ", symbols_.PlaceOf(crash.stack)),
                        name,
                        {{StrCat(crash.what, " in ", name), symbols_.LinesOf(crash.stack)}}});
  }
  for (const Mishap& error : run.trace.strict_errors) {
    const std::string title = StrCat(error.what, " at ", symbols_.PlaceOf(error.stack));
    symptoms.push_back(
        {"strict",
         title,
         title,
         run.trace.processes.at(error.pid).name,
         {{StrCat(error.what, ": ", error.message), symbols_.LinesOf(error.stack)}}});
  }
  return symptoms;
}

bool Judge::IsIn(const Stack& stack, std::initializer_list<std::string_view> functions) {
  for (const Source& source : symbols_.SourcesOf(stack)) {
    if (source.IsProgram()) break;
    for (const std::string_view function : functions) {
      if (source.function.find(function) != std::string::npos) return true;
    }
  }
  return false;
}

// Waiting is no bug in a process that has never met its peer, or in a server that awaits a client.
bool Judge::IsHung(const Run& run, const Process& process) {
  if (!process.UsesRdma() || !process.stall) return false;
  const Stall& stall = *process.stall;
  if (std::ranges::any_of(stall.threads, [this](const auto& thread) {
        // Idle workers may queue on a mutex while one of them waits for work.
        return IsIn(thread.second, {"_destroy_"}) ||
               (IsIn(thread.second, {"mutex_lock"}) &&
                !baseline_.idle_stacks.contains(thread.second));
      })) {
    return true;
  }
  const Stack& main = stall.threads.front().second;
  if (baseline_.IsDaemon(process) || IsIn(main, {"wait4", "waitpid", "waitid"})) return false;
  if (AreHidden(run.trial.faults)) return true;
  if (!process.was_connected && !Knows(run, process)) return false;
  const bool awaits_client =
      (IsIn(main, {"accept"}) && !IsIn(main, {"rdma_accept"})) ||
      (stall.listening && IsIn(main, {"rdma_get_cm_event", "poll", "select"}) &&
       !IsIn(main, {"ibv_"}));
  return stall.connected || !awaits_client;
}

// For each thread, its innermost function in the outermost of the program's files. That stays the
// same while a loop calls into libraries.
std::string Judge::PlacesOf(const Stall& stall) {
  std::set<std::string> places;
  for (const auto& [thread, stack] : stall.threads) {
    std::vector<Source> sources = symbols_.SourcesOf(stack);
    std::erase_if(sources, [](const Source& source) { return !source.IsProgram(); });
    const auto own = std::ranges::find_if(sources, [&](const Source& source) {
      return source.frame.file == sources.back().frame.file;
    });
    if (own != sources.end()) places.insert(own->function.empty() ? own->Brief() : own->function);
  }
  return absl::StrJoin(places, " ");
}

std::string Judge::StallOf(const Run& run) {
  // A QP or rdma_cm may yet retry what a fault has dropped.
  const bool drops = std::ranges::any_of(run.trial.faults, [](const Injection& fault) {
    return fault.effect.starts_with("loss") || absl::StrContains(fault.effect, "link-down");
  });
  std::set<std::string> stalls;
  for (const auto& [pid, process] : run.trace.processes) {
    if (!process.UsesRdma() || !process.stall) continue;
    stalls.insert(StrCat(process.name, Knows(run, process) ? "!" : "?", PlacesOf(*process.stall)));
  }
  return StrCat(AreHidden(run.trial.faults), drops, absl::StrJoin(stalls, "\n"));
}

std::optional<Symptom> Judge::Hang(const Run& run) {
  std::vector<const Process*> hung;
  for (const auto& [pid, process] : run.trace.processes) {
    if (IsHung(run, process)) hung.push_back(&process);
  }
  if (hung.empty()) return std::nullopt;
  // One that knows of the trouble keeps the others waiting.
  std::stable_partition(hung.begin(), hung.end(),
                        [&run](const Process* process) { return Knows(run, *process); });
  const Process& first = *hung.front();
  const auto& threads = first.stall->threads;
  const auto* shown = &threads.front();
  if (threads.size() > 1 && IsIn(shown->second, {"join"})) ++shown;
  Symptom symptom{"hang", StrCat(first.name, " ", PlacesOf(*first.stall)),
                  StrCat(first.name, " is stuck in ", symbols_.PlaceOf(shown->second)), first.name};
  if (AreHidden(run.trial.faults)) {
    symptom.signature += " needlessly";
  } else if (!Knows(run, first)) {
    // Wherever it waits, the cure is one: a timeout, or a look at the events that it has not read.
    symptom.signature = first.name + " unaware";
    symptom.title += ", unaware of the trouble,";
  }
  for (const Process* process : hung) {
    for (const auto& [thread, stack] : process->stall->threads) {
      symptom.exhibits.push_back(
          {StrCat("Thread ", thread, " of ", process->name, ", pid ", process->pid),
           symbols_.LinesOf(stack)});
    }
  }
  return symptom;
}

std::optional<Symptom> Judge::Leak(const Run& run, const Process& process) {
  if (!process.UsesRdma() || process.lost_count || run.trial.faults.empty()) return std::nullopt;
  if (baseline_.IsDaemon(process)) {
    const bool served_on = !process.wait_status || process.asked_to_end;
    // It rightly keeps a connection until it hears that its peer has gone.
    const bool has_heard = process.unheeded_news > 0 || HasFailedCall(run, process);
    if (!served_on || (process.HasEngaged("QP") && !has_heard)) return std::nullopt;
  } else if ((process.wait_status != 0 && !process.exited_well) ||
             !(process.carried_on || AreHidden(run.trial.faults))) {
    return std::nullopt;
  }
  std::map<std::string, size_t> counts = CountObjects(process);
  std::map<size_t, const Object*> leaked;
  std::map<std::string, size_t> excess;
  for (const auto& [key, object] : process.objects) {
    const size_t usual = baseline_.LeftOver(process.name, object.kind);
    if (counts[object.kind] <= usual ||
        counts[object.site] <= baseline_.LeftOver(process.name, object.site)) {
      continue;
    }
    leaked[object.order] = &object;
    excess[object.kind] = counts[object.kind] - usual;
  }
  if (leaked.empty()) return std::nullopt;
  Symptom symptom{.kind = "leak", .process = process.name};
  std::set<std::string> sites;
  for (const auto& [order, object] : leaked) {
    const auto call = std::ranges::find(process.calls, object->site, &Call::site);
    if (call == process.calls.end() || sites.size() == kMaxLeaksShown ||
        !sites.insert(object->site).second) {
      continue;
    }
    symptom.exhibits.push_back(
        {StrCat("A leaked ", object->kind, " was made at"), symbols_.LinesOf(call->stack)});
    if (!symptom.title.empty()) continue;
    const std::string place = symbols_.PlaceOf(call->stack);
    symptom.signature = StrCat(process.name, " ", object->kind, " ", place);
    symptom.title = StrCat(process.name, " never frees the ", object->kind, " from ", place);
  }
  size_t total = 0;
  for (const auto& [kind, count] : excess) total += count;
  if (total > 1) absl::StrAppend(&symptom.title, " and ", total - 1, " more");
  return symptom.signature.empty() ? std::nullopt : std::optional(symptom);
}

std::string Judge::FirstNewLine(const std::string& output) const {
  for (const absl::string_view line : absl::StrSplit(output, '\n')) {
    const std::string gist = GistOf({line.data(), line.size()});
    if (gist.empty() || baseline_.lines.contains(gist) || absl::StartsWith(line, "uroce: "))
      continue;
    return std::string(absl::StripAsciiWhitespace(line).substr(0, kMaxQuotedLetters));
  }
  return "";
}

std::optional<Symptom> Judge::Failure(const Run& run) const {
  Symptom symptom{.kind = "failure"};
  if (!run.trace.wait_status) symptom.title = "the command never ended";
  if (run.trace.wait_status.value_or(0) != 0) {
    symptom.title = "the command " + DescribeEnd(*run.trace.wait_status);
  }
  for (const auto& [pid, process] : run.trace.processes) {
    if (!symptom.title.empty() || !process.UsesRdma() || process.wait_status.value_or(0) == 0 ||
        baseline_.failing.contains(process.name) || baseline_.IsDaemon(process) ||
        run.trial.faults.empty()) {
      continue;
    }
    symptom.process = process.name;
    symptom.title = StrCat(process.name, " ", DescribeEnd(*process.wait_status));
  }
  if (symptom.title.empty()) return std::nullopt;
  const std::string line = FirstNewLine(run.output);
  symptom.signature = line.empty() ? symptom.title : GistOf(line);
  if (!line.empty()) absl::StrAppend(&symptom.title, " (\"", line, "\")");
  return symptom;
}

}  // namespace uroce::explore

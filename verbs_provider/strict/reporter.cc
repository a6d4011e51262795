#include "verbs_provider/strict/reporter.h"

#include <fcntl.h>
#include <sched.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <utility>

#include "pmd/ipc/os/descriptor.h"
#include "pmd/ipc/settings/variables.h"
#include "roce/text.h"
#include "verbs_provider/calls/journal.h"
#include "verbs_provider/process/kept_errno.h"
#include "verbs_provider/process/uncancellable.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider::strict {
namespace {

constexpr uint32_t kMaxReportsOfARule = 10;

struct Finding {
  const RuleInfo* rule;
  std::string line;
  std::vector<std::pair<const char*, Stack>> witnesses;
  std::string tally_path;
};

// The holder is no thread_local, since the first use of one may call free().
std::atomic<pthread_t> holder;
std::vector<Finding>* queued = nullptr;

void Tally(const Finding& finding) {
  const pmd::Descriptor file(
      open(finding.tally_path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600));
  const std::string line = std::string(finding.rule->name) + "\n";
  if (!file.valid() || write(file.get(), line.data(), line.size()) < 0) {
    SayInFull({"strict-cannot-count",
               text::StrCat("cannot write ", finding.tally_path,
                            ", so the next error does not change the exit status")});
  }
}

// As with explanations, --quiet keeps nothing from the file of --log.
bool HidesWarnings() {
  const auto value_of = [](const char* variable) -> std::string_view {
    const char* value = std::getenv(variable);
    return value != nullptr ? value : "";
  };
  const std::string_view quiet = value_of(pmd::kQuietVariable);
  return !quiet.empty() && quiet != "0" && value_of(pmd::kLogVariable).empty();
}

void Print(const Finding& finding) {
  const bool is_error = finding.rule->severity == Severity::kError;
  // First, since a program that has erred may not live through the rest.
  if (is_error) Tally(finding);
  if (is_error && HasJournal()) {
    const PlacedStack stack(finding.witnesses.empty() ? Stack() : finding.witnesses[0].second);
    Journal("strict", std::string(finding.rule->name), finding.line, stack.fields);
  }
  if (!is_error && HidesWarnings()) return;
  std::string text =
      text::StrCat("strict ", is_error ? "error " : "warning ", std::string(finding.rule->name),
                   " in ", program_invocation_short_name, ", pid ", getpid(), ": ", finding.line);
  for (const auto& [event, stack] : finding.witnesses) {
    text::StrAppend(&text, "\n  ", event, " at:", Symbolise(stack));
  }
  SayInFull(
      {std::string(finding.rule->name), text, {{"severity", is_error ? "error" : "warning"}}});
}

std::string TallyPath() {
  if (const char* path = std::getenv(kTallyVariable)) return path;
  const char* root = std::getenv(pmd::kRootVariable);
  return text::StrCat(root != nullptr ? root : "$UROCE_ROOT", "/", kEngineTallyFile);
}

}  // namespace

Guard::Guard() : outermost_(!HeldByThisThread()) {
  if (!outermost_) return;
  for (pthread_t none = 0;
       !holder.compare_exchange_weak(none, pthread_self(), std::memory_order_acquire); none = 0) {
    sched_yield();
  }
}

Guard::~Guard() {
  if (!outermost_) return;
  std::vector<Finding>* findings = std::exchange(queued, nullptr);
  holder.store(0, std::memory_order_release);
  if (findings == nullptr) return;
  const Uncancellable uncancellable;
  const KeptErrno kept;
  for (const Finding& finding : *findings) Print(finding);
  delete findings;
}

bool Guard::HeldByThisThread() { return holder.load(std::memory_order_relaxed) == pthread_self(); }

void Guard::ResetInForkedChild() {
  queued = nullptr;
  holder = 0;
}

Reporter::Reporter(const std::vector<std::string>& suppressed) : tally_path_(TallyPath()) {
  for (size_t i = 0; i < kRules.size(); ++i) {
    suppressed_[i] = std::ranges::count(suppressed, kRules[i].name) > 0;
  }
}

bool Reporter::IsNews(Rule rule, const Stack* first, const Stack* second) {
  uint32_t& shown = shown_[static_cast<size_t>(rule)];
  if (!Applies(rule) || shown == kMaxReportsOfARule ||
      !seen_.insert({rule, first, second}).second) {
    return false;
  }
  ++shown;
  return !Inherited();
}

void Reporter::Queue(Rule rule, const std::string& line,
                     const std::array<Witness, 3>& witnesses) const {
  const auto index = static_cast<size_t>(rule);
  Finding finding{.rule = &kRules[index], .line = line, .tally_path = tally_path_};
  if (shown_[index] == kMaxReportsOfARule) finding.line += " (more of this rule are not shown)";
  for (const Witness& witness : witnesses) {
    if (witness.stack != nullptr) finding.witnesses.emplace_back(witness.event, *witness.stack);
  }
  if (queued == nullptr) queued = new std::vector<Finding>;
  queued->push_back(std::move(finding));
}

}  // namespace uroce::verbs_provider::strict

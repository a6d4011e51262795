#include "verbs_provider/runtime/verb_faults.h"

#include <cstdlib>
#include <fstream>

#include "roce/mix.h"
#include "verbs_provider/calls/watched_call.h"
#include "verbs_provider/runtime/runtime.h"

namespace uroce::verbs_provider {
namespace {

// Launchers tell the copies of one command apart with these.
constexpr const char* kRankVariables[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
                                          "SLURM_PROCID", "RANK"};

void ReportStrike(const pmd::CallStruck& strike) {
  const std::shared_ptr<Runtime> runtime = Runtime::Latest();
  if (runtime == nullptr) return;
  const std::lock_guard lock(runtime->mutex());
  runtime->attachment().engine.Call(strike);
  runtime->notices().Read();
}

uint64_t Fold(uint64_t hash, std::string_view text) {
  for (const char letter : text) hash = roce::Mix(hash + static_cast<uint8_t>(letter));
  return roce::Mix(hash);
}

// Folders, ports, addresses and pids differ between runs, so only the rest of each word counts.
uint64_t ShapeOfCommandLine() {
  uint64_t hash = 0;
  std::ifstream words("/proc/self/cmdline");
  for (std::string word; std::getline(words, word, '\0');) {
    word.erase(0, word.rfind('/') + 1);
    std::erase_if(word, [](char letter) { return letter >= '0' && letter <= '9'; });
    hash = Fold(hash, word);
  }
  return hash;
}

}  // namespace

void IntroduceProcess(EngineClient& engine) {
  pmd::Introduce introduction{HasGivenName() ? Fold(0, ProcessName()) : ShapeOfCommandLine(),
                              decltype(introduction.name)::Of(ProcessName())};
  for (const char* variable : kRankVariables) {
    if (const char* rank = std::getenv(variable)) {
      introduction.identity = Fold(introduction.identity, rank);
    }
  }
  SetCallFaults(engine.Call(introduction).reply, true, ReportStrike);
}

void TakeFaults(EngineClient& engine, const pmd::FaultsChanged& change) {
  SetCallFaults(change, false, ReportStrike);
  engine.Call(pmd::ConfirmFaults{change.version});
}

void FailQp(roce::Adapter& adapter, const pmd::Record& record) {
  const std::optional<pmd::QpFault> fault = record.As<pmd::QpFault>();
  roce::QueuePair* qp = fault ? adapter.FindQp(fault->qp) : nullptr;
  if (qp == nullptr || qp->state() == roce::QpState::kReset ||
      qp->state() == roce::QpState::kError) {
    return;
  }
  qp->FailFatally(roce::Reason("fault-struck", fault->spec.view()));
}

}  // namespace uroce::verbs_provider

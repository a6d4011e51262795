#include "tools/simulate/live.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "sim/fabric/graph.h"
#include "tools/report/output.h"
#include "tools/simulate/export.h"
#include "tools/simulate/page.h"
#include "tools/simulate/text.h"

namespace uroce::simulate {

absl::StatusOr<LiveScenario> LiveScenario::Read(const pmd::Settings& settings) {
  Overrides overrides{.sets = settings.fabric_sets, .no_expect = true, .needs_no_workload = true};
  if (!settings.fabric_case.empty()) overrides.cases = {settings.fabric_case};
  if (settings.seed) overrides.seeds = absl::StrCat(*settings.seed);
  absl::StatusOr<Study> study = ReadStudy(settings.fabric, overrides);
  if (!study.ok()) return study.status();
  if (study->variants.size() > 1) {
    const Variant& first = study->variants.front();
    return absl::InvalidArgumentError(absl::StrCat(
        settings.fabric, " describes ", study->variants.size(), " runs: pick one with ",
        first.case_name != study->variants.back().case_name
            ? absl::StrCat("--fabric-case, such as '", first.case_name, "'")
            : absl::StrCat("--fabric-set ", first.settings.front().first, "=VALUE")));
  }
  study->name = std::filesystem::path(settings.fabric).filename();
  study->description = absl::StrCat("real programs, slowed ", settings.fabric_slowdown.value_or(1),
                                    " times. Rates and times are the scenario's");
  study->seeds.resize(1);
  study->variants.front().scenario.seed = study->seeds.front();

  LiveScenario live;
  live.study_ = std::make_shared<Study>(*std::move(study));
  sim::fabric::Graph graph;
  graph.Build(live.get());
  for (uint32_t host = 0; host < graph.hosts(); ++host) {
    const sim::fabric::Edge& link = graph.edges()[graph.Uplink(host)];
    live.hosts_.push_back({graph.names()[host], link.rate, link.mtu});
  }
  return live;
}

const sim::fabric::Scenario& LiveScenario::get() const { return study_->variants.front().scenario; }

absl::StatusOr<std::string> LiveScenario::Report(sim::fabric::Result result,
                                                 const pmd::Settings& settings) const {
  Outcome outcome{
      .variant = &study_->variants.front(), .seed = get().seed, .result = std::move(result)};
  outcome.metrics = MetricsOf(outcome.result);
  const Outcomes outcomes(&outcome, 1);
  std::string text = ToText(*study_, outcomes);
  absl::Status status;
  if (const std::string& path = settings.fabric_report; !path.empty()) {
    status = report::WriteFile(path, path.ends_with(".json") ? ToJson(*study_, outcomes) : text);
  }
  if (!settings.fabric_html.empty()) {
    status.Update(report::WriteFile(settings.fabric_html, ToHtml(*study_, outcomes)));
  }
  if (!status.ok()) return status;
  return text;
}

}  // namespace uroce::simulate

#include "tools/simulate/command.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "capture_file/writer.h"
#include "roce/nearest_word.h"
#include "tools/report/output.h"
#include "tools/report/text.h"
#include "tools/simulate/document.h"
#include "tools/simulate/export.h"
#include "tools/simulate/page.h"
#include "tools/simulate/text.h"

namespace uroce::simulate {
namespace {

namespace fabric = sim::fabric;
namespace fs = std::filesystem;
using absl::InvalidArgumentError;
using absl::Status;
using absl::StatusOr;
using absl::StrCat;

constexpr char kStandardOutput[] = "-";

struct Output {
  const char* option;
  std::string Options::*path;
  std::string (*render)(const Study&, Outcomes);  // Null if the run itself writes it.
};

constexpr Output kOutputs[] = {{"--html", &Options::html, ToHtml},
                               {"--csv", &Options::csv, RunsCsv},
                               {"--csv-flows", &Options::csv_flows, FlowsCsv},
                               {"--csv-links", &Options::csv_links, LinksCsv},
                               {"--csv-series", &Options::csv_series, SeriesCsv},
                               {"--pcap", &Options::pcap, nullptr}};

std::vector<std::string> TomlFilesIn(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code none_there;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, none_there)) {
    if (entry.path().extension() == ".toml") names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

Status ListReady(const std::string& folder) {
  std::vector<std::vector<std::string>> rows;
  for (const std::string& name : TomlFilesIn(folder)) {
    StatusOr<Value> root = ReadDocument(StrCat(folder, "/", name));
    if (!root.ok()) return root.status();
    rows.push_back({report::Printable(name), report::Printable(root->Take("description").text)});
  }
  if (rows.empty()) return absl::NotFoundError("there are no ready scenarios in " + folder);
  return report::WriteStandardOutput(
      StrCat(report::Columns(rows, ""), "\nRun one by its name, or copy it from ", folder, "\n"));
}

Status CheckOutputs(const Options& options, const std::string& scenario) {
  const char* printer = options.json ? "--json" : nullptr;
  std::vector<report::Output> files;
  for (const Output& output : kOutputs) {
    const std::string& path = options.*output.path;
    if (path == kStandardOutput) {
      if (const char* other = std::exchange(printer, output.option)) {
        return InvalidArgumentError(
            StrCat(other, " and ", output.option, " would both write to standard output"));
      }
    } else if (!path.empty()) {
      if (Status status = report::CheckWritable(path); !status.ok()) return status;
      files.push_back({output.option, path});
    }
  }
  return report::CheckDistinct({scenario}, files);
}

// The cable that --link names: "A:B", or a node that has only one. By default, the last host's.
StatusOr<fabric::Tap> FindCable(const fabric::Result& outline, const std::string& given) {
  const std::pair<std::string, std::string> ends =
      absl::StrSplit(given.empty() ? outline.nodes[outline.hosts - 1] : given,
                     absl::MaxSplits(absl::ByAnyChar(":,"), 1));
  const auto& [from, to] = ends;
  std::vector<std::string> neighbours;
  for (const fabric::LinkResult& link : outline.links) {
    if (outline.nodes[link.from] == from) neighbours.push_back(outline.nodes[link.to]);
  }
  if (neighbours.empty()) {
    return InvalidArgumentError(StrCat("--link: there is no host or switch '", from,
                                       "'. Did you mean '", roce::NearestWord(from, outline.nodes),
                                       "'? Give a host, or two ends as in s0:s1"));
  }
  if (to.empty() && neighbours.size() == 1) return fabric::Tap{from, neighbours[0]};
  if (std::ranges::count(neighbours, to) > 0) return fabric::Tap{from, to};
  return InvalidArgumentError(StrCat("--link: name ", from, " and one of its neighbours, as in ",
                                     from, ":", roce::NearestWord(to, neighbours)));
}

StatusOr<std::vector<Outcome>> RunWithCapture(const Study& study, const Options& options) {
  if (const size_t runs = study.variants.size() * study.seeds.size(); runs > 1) {
    return InvalidArgumentError(
        StrCat("--pcap records one run, and here are ", runs, ": pick one with ",
               study.seeds.size() > 1 ? "--seed N"
               : study.variants[0].settings.empty()
                   ? "--case " + study.variants[0].case_name
                   : StrCat("--set ", study.variants[0].settings[0].first, "=VALUE")));
  }
  StatusOr<fabric::Tap> tap = FindCable(fabric::Outline(study.variants[0].scenario), options.link);
  if (!tap.ok()) return tap.status();
  capture_file::Writer file(options.pcap, capture_file::FormatNamedBy(options.pcap));
  if (Status status = file.Flush(); !status.ok()) return status;
  tap->record = [&file](fabric::Picos time, roce::Bytes frame) {
    file.Add(std::chrono::duration_cast<std::chrono::nanoseconds>(time), frame);
  };
  const auto can_write = [&file](fabric::Picos, double) { return file.Flush().ok(); };
  StatusOr<std::vector<Outcome>> outcomes = RunAll(study, 1, {can_write, {*tap}});
  if (Status status = file.Flush(); !status.ok()) return status;
  if (options.link.empty()) {
    std::fprintf(stderr, "uroce: recorded the link %s; --link picks another\n",
                 report::Printable(StrCat(tap->from, ":", tap->to)).c_str());
  }
  return outcomes;
}

// A file that can't be written does not cost the user the other results.
Status Present(const Study& study, Outcomes outcomes, const Options& options) {
  Status status;
  bool printed = options.pcap == kStandardOutput;
  for (const Output& output : kOutputs) {
    const std::string& path = options.*output.path;
    if (path.empty() || output.render == nullptr) continue;
    const std::string content = output.render(study, outcomes);
    printed |= path == kStandardOutput;
    status.Update(path == kStandardOutput ? report::WriteStandardOutput(content)
                                          : report::WriteFile(path, content));
  }
  const size_t cut = std::ranges::count(outcomes, false, &Outcome::detailed);
  if (cut > 0 &&
      (options.json || !(options.csv_flows + options.csv_links + options.csv_series).empty())) {
    std::fprintf(stderr,
                 "uroce: warning: the sweep is so large that %zu runs have no flows, links or "
                 "series in the output\n",
                 cut);
  }
  if (!printed && (status.ok() || !options.json)) {
    status.Update(report::WriteStandardOutput((options.json ? ToJson : ToText)(study, outcomes)));
  }
  return status;
}

// Whether every bound is met.
StatusOr<bool> Simulate(const Options& options) {
  const StatusOr<std::string> path = FindScenario(options);
  if (!path.ok()) return path.status();
  StatusOr<Study> study = ReadStudy(*path, options.overrides);
  if (!study.ok()) return study.status();
  study->name = fs::path(*path).filename();
  if (Status status = CheckOutputs(options, *path); !status.ok()) return status;
  const StatusOr<std::vector<Outcome>> outcomes =
      options.pcap.empty() ? RunAll(*study, options.jobs, {}) : RunWithCapture(*study, options);
  if (!outcomes.ok()) return outcomes.status();
  if (Status status = Present(*study, *outcomes, options); !status.ok()) return status;
  return CountMissed(*outcomes) == 0;
}

}  // namespace

StatusOr<std::string> FindScenario(const Options& options) {
  const std::string& file = options.file;
  if (file.empty()) return InvalidArgumentError("name a scenario file, or see `uroce sim --list`");
  if (file == "-") return "/dev/stdin";
  std::error_code absent;
  const fs::file_status found = fs::symlink_status(file, absent);
  if (file.find('/') != std::string::npos || (fs::exists(found) && !fs::is_directory(found))) {
    return file;
  }
  std::vector<std::string> names = TomlFilesIn(options.ready_folder);
  const std::string name = file.ends_with(".toml") ? file : file + ".toml";
  if (std::ranges::count(names, name) > 0) return StrCat(options.ready_folder, "/", name);
  if (names.empty() || fs::exists(found)) return file;
  std::ranges::copy(TomlFilesIn("."), std::back_inserter(names));
  return absl::NotFoundError(StrCat("there is no file '", file,
                                    "', and no such ready scenario. Did you mean '",
                                    roce::NearestWord(name, names), "'? See `uroce sim --list`"));
}

int Run(const Options& options) {
  if (options.list) {
    const Status status = ListReady(options.ready_folder);
    return status.ok() ? 0 : report::CannotJudge(status, false);
  }
  const StatusOr<bool> met = Simulate(options);
  if (!met.ok()) return report::CannotJudge(met.status(), options.json);
  return *met ? report::kExitConforms : report::kExitViolations;
}

}  // namespace uroce::simulate

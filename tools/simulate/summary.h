#pragma once

#include <string>
#include <vector>

#include "tools/simulate/runs.h"

// The results for people, as the terminal and the page both show them. No text is escaped yet.
namespace uroce::simulate {

struct Table {
  std::vector<std::vector<std::string>> rows;  // The first holds the titles, unless there is none.
  size_t text_columns = 1;                     // Numbers follow them.
  std::string footnote;
};

// A metric worth a column or a chart.
struct Figure {
  std::string metric;
  std::string title;
  Unit unit = Unit::kCount;
};

// The runs that a sweep shows in one row: a variant's or, if there is only one variant, a seed's.
struct Group {
  std::string label;
  Outcomes outcomes;
};

// Over the runs that have the metric. All NaN if none has.
struct Spread {
  double least = 0;
  double mean = 0;
  double most = 0;
};

std::vector<Group> GroupsOf(const Study& study, Outcomes outcomes);
Spread SpreadOf(Outcomes outcomes, const std::string& metric);

// Those that tell something about these runs.
std::vector<Figure> KeyFigures(Outcomes outcomes);

// Such as "1 switch" and "1,024 switches".
std::string Counted(size_t count, const char* one, const char* many);

std::string LinkName(const sim::fabric::Result& result, uint32_t from, uint32_t to);

// Such as "17 hosts, 1 switch and 17 links; seed 1; 1.37 ms simulated".
std::string Extent(const Study& study, Outcomes outcomes);

// Deadlocks, failures and wrong data, a line each.
std::vector<std::string> Warnings(Outcomes outcomes);

Table WorkloadTable(const sim::fabric::Result& result);
Table FlowTable(const sim::fabric::Result& result, size_t most_rows);  // The slowest.
Table LinkTable(const sim::fabric::Result& result, size_t most_rows);  // The most congested.
Table SweepTable(const Study& study, Outcomes outcomes);
// Each row starts with "met" or "MISSED". Of many checks, only the missed are listed.
Table CheckTable(const Study& study, Outcomes outcomes);

// Such as "Met 3 of 3 expectations". Empty if there are none.
std::string Verdict(Outcomes outcomes);

}  // namespace uroce::simulate

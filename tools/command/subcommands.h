#pragma once

#include <CLI/App.hpp>
#include <string>
#include <vector>

#include "tools/check/command.h"
#include "tools/command/commands.h"
#include "tools/command/fault_command.h"
#include "tools/command/options.h"
#include "tools/conform/command.h"
#include "tools/explore/command.h"
#include "tools/replay/command.h"
#include "tools/simulate/command.h"
#include "tools/stats/command.h"

// The table of subcommands, with the options of each.
namespace uroce::tools {

struct Arguments {
  GivenOptions options;
  bool json = false;
  std::vector<std::string> command;  // What follows `--`.
  std::optional<uint32_t> host;
  WaitOptions wait;
  FaultArguments fault;
  stats::TopOptions top;
  std::string profile;
  explore::Options explore;
  check::Arguments check;
  replay::Options replay;
  conform::Options conform;
  simulate::Options simulate;
};

// Parsing `app` then fills in `arguments`.
void AddSubcommands(CLI::App& app, Arguments& arguments);

// Takes the name of one that was added, and returns its exit status.
int RunSubcommand(const std::string& name, const Arguments& arguments);

}  // namespace uroce::tools

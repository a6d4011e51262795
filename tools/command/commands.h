#pragma once

#include <string>
#include <vector>

#include "pmd/ipc/settings/settings.h"
#include "tools/stats/command.h"

// The subcommands. Each returns its exit status.
namespace uroce::tools {

// lifetime_commands.cc
int Run(const pmd::Settings& wanted, const std::vector<std::string>& command,
        std::optional<uint32_t> host = {});
int Up(const pmd::Settings& wanted);
int Down(const std::string& name);

// query_commands.cc
int Env(const std::string& name);
int Status(const std::string& name);
int Stats(const std::string& name, bool as_json);
int Top(const std::string& name, const stats::TopOptions& options);

// host_commands.cc
struct WaitOptions {
  uint16_t port = 0;
  double timeout_seconds = 60;
};
int Wait(const std::string& name, std::optional<uint32_t> host, const WaitOptions& options);
// What the command does when it is called by the name of ssh.
int Ssh(const std::vector<std::string>& words);

// doctor.cc
int Doctor();
// The hidden subcommand with which Doctor() opens a device as an application would.
inline constexpr char kProbeCommand[] = "probe-device";
int ProbeDevice();

}  // namespace uroce::tools

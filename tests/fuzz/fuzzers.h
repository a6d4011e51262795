#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tests/fuzz/input.h"

namespace uroce::fuzz {

using Seeds = std::vector<std::string>;

// Each of these takes any bytes, and aborts if a promise is broken. It returns whether the input
// got deep: data was placed, a connection was made, a file was accepted and used.
bool FuzzFrames(Input input);
bool FuzzCmMessages(Input input);
bool FuzzControl(Input input);
bool FuzzCmCommands(Input input);
bool FuzzNetlink(Input input);
bool FuzzCaptures(Input input);
bool FuzzFrameSocket(Input input);
bool FuzzScripts(Input input);
bool FuzzFaults(Input input);
bool FuzzJournals(Input input);
bool FuzzScenarios(Input input);

// Each of these inputs gets deep.
Seeds FrameSeeds();
Seeds CmMessageSeeds();
Seeds ControlSeeds();
Seeds CmCommandSeeds();
Seeds NetlinkSeeds();
Seeds CaptureSeeds();
Seeds FrameSocketSeeds();
Seeds ScriptSeeds();
Seeds FaultSeeds();
Seeds JournalSeeds();
Seeds ScenarioSeeds();

// The part of FuzzFrames() for ARP, NDP, ping and pause frames.
bool FuzzHostFrames(Input input);
Seeds HostFrameSeeds();

struct Fuzzer {
  const char* name;
  bool (*run)(Input input);
  Seeds (*seeds)();
};

inline constexpr Fuzzer kFuzzers[] = {
    {"frames", FuzzFrames, FrameSeeds},
    {"cm", FuzzCmMessages, CmMessageSeeds},
    {"control", FuzzControl, ControlSeeds},
    {"rdma_cm", FuzzCmCommands, CmCommandSeeds},
    {"captures", FuzzCaptures, CaptureSeeds},
    {"scripts", FuzzScripts, ScriptSeeds},
    {"faults", FuzzFaults, FaultSeeds},
    {"scenarios", FuzzScenarios, ScenarioSeeds},
    {"socket", FuzzFrameSocket, FrameSocketSeeds},
    {"netlink", FuzzNetlink, NetlinkSeeds},
    {"journals", FuzzJournals, JournalSeeds},
};

// The inputs that once broke a promise, from tests/fuzz/findings/NAME.*.
Seeds FindingsOf(const Fuzzer& fuzzer);

}  // namespace uroce::fuzz

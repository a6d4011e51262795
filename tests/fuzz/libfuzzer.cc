// What libFuzzer calls. It leaves options with two dashes to us:
//   --fuzzer=NAME         which one runs
//   --write-seeds=FOLDER  puts its seeds and past findings there first

#include <fstream>

#include "tests/fuzz/fuzzers.h"

namespace uroce::fuzz {
namespace {

const Fuzzer* chosen_fuzzer = nullptr;

std::string ValueOfOption(std::span<char*> arguments, std::string_view option) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(option)) return std::string(argument.substr(option.size()));
  }
  return "";
}

void WriteSeeds(const Seeds& seeds, const std::string& prefix) {
  for (size_t i = 0; i < seeds.size(); ++i) {
    std::ofstream file(prefix + std::to_string(i), std::ios::binary);
    Require((file << seeds[i]).flush().good(), "a seed could not be written");
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  const std::span<char*> arguments(*words, *count);
  const std::string name = ValueOfOption(arguments, "--fuzzer=");
  for (const Fuzzer& fuzzer : kFuzzers) {
    if (fuzzer.name == name) chosen_fuzzer = &fuzzer;
  }
  if (chosen_fuzzer == nullptr) {
    std::fputs("give --fuzzer=NAME, with a name that `tools/dev fuzz --help` lists\n", stderr);
    std::exit(2);
  }
  if (const std::string folder = ValueOfOption(arguments, "--write-seeds="); !folder.empty()) {
    WriteSeeds(chosen_fuzzer->seeds(), folder + "/seed-");
    WriteSeeds(FindingsOf(*chosen_fuzzer), folder + "/finding-");
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  chosen_fuzzer->run(Input({data, size}));
  return 0;
}

}  // namespace uroce::fuzz

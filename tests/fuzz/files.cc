#include "tests/fuzz/files.h"

#include <glob.h>
#include <sys/mman.h>

#include <fstream>

#include "tests/fuzz/fuzzers.h"

namespace uroce::fuzz {

std::vector<std::string> ReadSourceFiles(const std::string& pattern) {
  glob_t found{};
  glob((UROCE_SOURCE_DIR "/" + pattern).c_str(), GLOB_BRACE, nullptr, &found);
  std::vector<std::string> contents;
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    std::ifstream file(path, std::ios::binary);
    contents.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  globfree(&found);
  return contents;
}

Seeds FindingsOf(const Fuzzer& fuzzer) {
  return ReadSourceFiles("tests/fuzz/findings/" + std::string(fuzzer.name) + ".*");
}

MemoryFile::MemoryFile(std::string_view contents) : file_(memfd_create("fuzz", MFD_CLOEXEC)) {
  Require(write(file_.get(), contents.data(), contents.size()) == std::ssize(contents),
          "a memory file could not be written");
}

}  // namespace uroce::fuzz

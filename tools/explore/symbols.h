#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "tools/explore/stack.h"

struct Dwfl;

namespace uroce::explore {

// One function at an instruction. Inlining puts several there.
struct Source {
  std::string function;  // Empty if it is unknown.
  std::string path;      // Likewise.
  int line = 0;
  Frame frame;

  // Such as "conn_close (conn.c:88)", or "rping+0x3f1c".
  std::string Brief() const;
  // Whether it is the program's, and not of libc, rdma-core's libraries or their headers.
  bool IsProgram() const;
  // The same, and not one of its helpers that only report an error and abort.
  bool IsCause() const;
};

// Reads programs' symbols and debug information, each file once.
class Symbols {
 public:
  // Innermost first, as far as main(), and without uroce's own frames.
  std::vector<Source> SourcesOf(const Stack& stack);
  // The innermost that can be a cause, or else of all, in brief.
  std::string PlaceOf(const Stack& stack);
  // A line for each source.
  std::vector<std::string> LinesOf(const Stack& stack);

 private:
  const std::vector<Source>& At(const Frame& frame);

  std::map<std::string, std::shared_ptr<Dwfl>> files_;
  std::map<Frame, std::vector<Source>> sources_;
};

// Calls `visit(name, is_imported)` for each dynamic symbol of an ELF file.
void ForEachDynamicSymbol(const std::string& file,
                          const std::function<void(std::string_view, bool)>& visit);

}  // namespace uroce::explore

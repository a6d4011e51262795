// What `uroce explore` reads: a run's journal, to which any program can write, and a saved case.

#include "tests/fuzz/fuzzers.h"
#include "tools/explore/formats.h"

namespace uroce::fuzz {

bool FuzzJournals(Input input) {
  const std::string text = input.Rest();
  explore::Trace whole;
  whole.Read(text);
  explore::Trace pieces;
  for (const char& letter : text) pieces.Read({&letter, 1});
  Require(whole.processes.size() == pieces.processes.size() && whole.done == pieces.done &&
              whole.strikes == pieces.strikes,
          "a journal that comes in pieces reads otherwise");
  for (const auto& [pid, process] : whole.processes) {
    Require(!process.stall || !process.stall->threads.empty(), "a process stalls with no thread");
  }
  const absl::StatusOr<explore::Injections> saved = explore::CaseFromJson(text);
  Require(!saved.ok() || explore::CaseFromJson(explore::CaseToJson(*saved)).ok(),
          "a case cannot be saved again");
  return whole.done || saved.ok();
}

Seeds JournalSeeds() {
  return {
      "process\t7\tserver\t1\ncall\t7\tcreate_qp\t5f3a90c3\t1\t1\t\t1a2b /bin/server\n"
      "made\t7\tQP\t3\t5f3a90c3\nengaged\t7\tQP\t3\nstruck\t7\tpost_send\t77\t1\t4\t1c /lib/a.so\n"
      "told\t7\tREJECTED\nthread\t7\tserver\t7\t1f /bin/server\nstalled\t0\t0\nasked\t7\t1\n"
      "strict\t7\tcq-overrun\ttoo many\t2b /bin/server\ncrash\t7\tserver\t11\t0 ?\ndied\t7\t11\n"
      "packets\t0\tserver\t1\tsend-only\t1\t9\nstrikes\t0\tloss\t2\nended\t0\t256\ndone\t0\n",
      explore::CaseToJson({{.effect = "fail=reg_mr", .process = "server", .call = 3}})};
}

}  // namespace uroce::fuzz

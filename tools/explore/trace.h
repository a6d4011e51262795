#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string_view>

#include "tools/explore/stack.h"

// What happened in one run, as its journal tells it.
namespace uroce::explore {

struct Call {
  std::string verb;
  std::string site;
  uint64_t nth = 0;      // Of its site.
  uint64_t ordinal = 0;  // Of its verb.
  std::vector<std::string> statuses;
  Stack stack;
  bool connected = false;  // Its process had a QP that took packets.
};

struct Object {
  std::string kind;
  std::string site;
  size_t order = 0;
  bool engaged = false;
};

// A process at a moment when it did not get on.
struct Stall {
  std::vector<std::pair<pid_t, Stack>> threads;  // The main one comes first.
  bool connected = false;
  bool listening = false;
};

struct Process {
  // Which of the run's processes it is, as `process=` can say it.
  std::string Label() const { return name + ":" + std::to_string(namesake); }
  bool UsesRdma() const { return namesake != 0; }
  bool HasEngaged(std::string_view kind) const;

  pid_t pid = 0;
  std::string name;
  uint32_t namesake = 0;
  std::vector<Call> calls;
  std::vector<Call> struck;
  std::map<std::pair<std::string, std::string>, Object> objects;  // The live ones, by kind and id.
  bool lost_count = false;                                        // Of those.
  bool was_connected = false;
  bool was_told = false;  // Of an error, by a completion or an event.
  bool was_told_after_strike = false;
  // How many connections it has had bad news of, less those whose QP it has since destroyed. News
  // is taken to be of one connection until a QP comes or goes.
  size_t unheeded_news = 0;
  bool has_fresh_news = false;
  bool carried_on = false;  // It made or posted something after a fault had struck a call.

  std::optional<int> wait_status;
  bool exited_well = false;  // It called exit(0), whatever a sanitizer then made of that.
  bool asked_to_end = false;
  std::optional<Stall> stall;  // Kept if the process is ended by force.
  bool ended_in_stall = false;
  std::vector<Stack> last_stacks;  // Its threads', when it was last looked at.
};

// A crash, or an error of --strict.
struct Mishap {
  pid_t pid = 0;
  std::string what;  // A signal's name, or a rule's.
  std::string message;
  Stack stack;
};

struct Packets {
  std::string process;  // Empty for those of the connection manager.
  uint32_t namesake = 0;
  std::string operation;
  bool reliable = false;
  uint64_t count = 0;
};

class Trace {
 public:
  // Takes the journal's next bytes. What makes no sense is passed over.
  void Read(std::string_view bytes);

  std::map<pid_t, Process> processes;
  std::vector<Mishap> crashes;
  std::vector<Mishap> strict_errors;
  std::vector<Packets> packets;
  std::map<std::string, uint64_t> strikes;  // By spec.
  std::optional<int> wait_status;           // Of the command.
  std::optional<int> verify_status;
  bool resting = false;
  bool stalled = false;
  bool finishing = false;
  bool done = false;

 private:
  class Fields;

  void ReadOfRun(std::string_view kind, Fields& fields);
  void ReadOfProgram(std::string_view kind, Process& process, Fields& fields);
  bool ReadOfWatcher(std::string_view kind, Process& process, Fields& fields);

  std::string partial_line_;
  std::map<pid_t, Stall> gathering_;  // Until a record says what the threads are for.
  size_t objects_made_ = 0;
  bool any_struck_ = false;
  bool cut_off_ = false;  // What the processes still do comes after their last stacks.
};

// Such as "SIGSEGV".
std::string NameOfSignal(int signal);

}  // namespace uroce::explore

#include "verbs_provider/runtime/log.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/os/descriptor.h"
#include "pmd/ipc/settings/variables.h"
#include "roce/mix.h"
#include "roce/text.h"
#include "verbs_provider/json/json_line.h"
#include "verbs_provider/process/uncancellable.h"

namespace uroce::verbs_provider {
namespace {

using roce::Explanation;

constexpr uint64_t kMaxRepeats = 5;
// A program that never exits still shows that the trouble goes on.
constexpr roce::Duration kReminderInterval = std::chrono::seconds(30);

// Lines that differ only in their numbers.
struct Repeats {
  std::atomic<uint64_t> hash;  // 0 while the entry is free.
  std::atomic<uint64_t> seen;
  std::atomic<uint64_t> left_out;  // Since the last line that was printed.
  std::atomic<roce::Time> next_reminder;
  std::atomic<const Explanation*> example;  // Never freed: threads may speak during the exit.
};
constinit std::array<Repeats, 1024> kinds{};

uint64_t HashWithoutNumbers(const std::string& line) {
  uint64_t hash = 0;
  bool in_number = false;
  for (const unsigned char letter : line) {
    in_number = std::isdigit(letter) != 0 || (in_number && std::isalnum(letter) != 0);
    if (!in_number) hash = roce::Mix(hash + letter);
  }
  return hash | 1;
}

// Once the table is full, new kinds share entries with old ones.
Repeats& KindOf(const std::string& line) {
  const uint64_t hash = HashWithoutNumbers(line);
  size_t index = (hash >> 1) % kinds.size();
  for (size_t tried = 0; tried < kinds.size(); ++tried, index = (index + 1) % kinds.size()) {
    uint64_t found = 0;
    if (kinds[index].hash.compare_exchange_strong(found, hash) || found == hash) break;
  }
  return kinds[index];
}

bool IsOn(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::strcmp(value, "0") != 0;
}

// One write, so that the lines of many processes never mix.
bool WriteWhole(int fd, const std::string& text) {
  return TEMP_FAILURE_RETRY(write(fd, text.data(), text.size())) == std::ssize(text);
}

// The file is opened each time, since programs close descriptors that they do not know.
bool AppendToFile(const char* path, const std::string& text) {
  const pmd::Descriptor file(
      open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666));
  return file.valid() && fcntl(file.get(), F_SETFL, O_APPEND) == 0 && WriteWhole(file.get(), text);
}

// A file is shared by many processes, so its lines say whose they are.
std::string Format(const Explanation& line, bool for_file) {
  const char* format = std::getenv(pmd::kLogFormatVariable);
  if (format != nullptr && std::strcmp(format, "json") == 0) return JsonLine(line);
  return text::StrCat(
      "uroce: ", for_file ? text::StrCat(program_invocation_short_name, "[", getpid(), "]: ") : "",
      line.message, "\n");
}

Explanation WithNote(Explanation line, const std::string& note) {
  text::StrAppend(&line.message, " (", note, ")");
  return line;
}

void Print(const Explanation& line, bool even_if_quiet = false) {
  const Uncancellable uncancellable;
  const int saved_errno = errno;
  const char* path = std::getenv(pmd::kLogVariable);
  if (path != nullptr && *path != '\0') {
    if (!AppendToFile(path, Format(line, true))) {
      const char* error = std::strerror(errno);
      WriteWhole(
          STDERR_FILENO,
          Format(WithNote(line, text::StrCat("cannot add this to ", path, ": ", error)), false));
    }
  } else if (even_if_quiet || !IsOn(pmd::kQuietVariable)) {
    WriteWhole(STDERR_FILENO, Format(line, false));
  }
  errno = saved_errno;
}

void PrintLeftOut(Repeats& kind, const Explanation& example) {
  const uint64_t count = kind.left_out.exchange(0);
  if (count == 0) return;
  Explanation line{"left-out",
                   text::StrCat("left out ", count, " more like this: ", example.message),
                   {{"count", count}},
                   example.details};
  line.details.insert(line.details.begin(), {example.code, example.fields});
  Print(line);
}

// What the parent left out is for the parent to report.
void StartAfreshInChild() {
  for (Repeats& kind : kinds) {
    if (kind.hash != 0) kind.seen = kind.left_out = 0;
  }
}

__attribute__((constructor)) void WatchForks() {
  pthread_atfork(nullptr, nullptr, StartAfreshInChild);
}

__attribute__((destructor)) void PrintAllLeftOut() {
  for (Repeats& kind : kinds) {
    if (const Explanation* example = kind.example) PrintLeftOut(kind, *example);
  }
}

}  // namespace

void Say(const Explanation& line) {
  if (line.only_if_verbose && !IsOn(pmd::kVerboseVariable)) return;
  Repeats& kind = KindOf(line.message);
  const uint64_t seen = ++kind.seen;
  if (seen < kMaxRepeats) return Print(line);
  const roce::Time now = pmd::Now();
  if (seen == kMaxRepeats) {
    kind.next_reminder = now + kReminderInterval;
    if (kind.example == nullptr) kind.example = new Explanation(line);
    return Print(WithNote(line, "more like this are not shown"));
  }
  ++kind.left_out;
  roce::Time due = kind.next_reminder;
  if (kind.example != nullptr && due <= now &&
      kind.next_reminder.compare_exchange_strong(due, now + kReminderInterval)) {
    PrintLeftOut(kind, line);
  }
}

void SayIfVerbose(const Explanation& line) {
  if (IsOn(pmd::kVerboseVariable)) Say(line);
}

void SayInFull(const Explanation& report, bool even_if_quiet) { Print(report, even_if_quiet); }

}  // namespace uroce::verbs_provider

#pragma once

#include <string>

#include "roce/text.h"
#include "verbs_provider/calls/stack_depot.h"

// A process's side of pmd/ipc/control/journal.h. These keep errno, and any thread may call them.
namespace uroce::verbs_provider {

// Whether `uroce explore` watches this process.
bool HasJournal();

// `fields` each begin with a tab.
void AppendToJournal(const char* kind, const std::string& fields);

template <typename... Fields>
void Journal(const char* kind, const Fields&... fields) {
  if (!HasJournal()) return;
  std::string text;
  (text::StrAppend(&text, "\t", fields), ...);
  AppendToJournal(kind, text);
}

// Writes `told`, unless that was the last record too. `what` must be a literal.
void NoteBadNews(const char* what);

// The frames outside uroce.
struct PlacedStack {
  explicit PlacedStack(const Stack& stack);

  std::string fields;  // For the journal, with tabs between them.
  uint64_t hash = 0;   // The same in each run, wherever the files lie and are loaded.
};

}  // namespace uroce::verbs_provider

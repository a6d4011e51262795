#pragma once

// The journal of a run of `uroce explore`: a file to which all its processes append. A record is a
// line of fields with tabs between them. The first two are its kind and a pid, which is 0 if it is
// about no process. A STACK is a field for each frame, innermost first, such as "1a2b /bin/x": the
// address of an instruction in hex, as that file has it.
//
// From the program's processes:
//   process  NAME NAMESAKE                      It has reached the engine.
//   call     VERB SITE NTH CALL STATUSES STACK  NTH counts the site's calls, and CALL all.
//   struck   VERB SITE NTH CALL STACK           A fault has struck that call.
//   made     KIND ID SITE
//   freed    KIND ID
//   engaged  KIND ID                            A QP takes packets now, or an id listens.
//   told     WHAT                               An event or a completion has brought bad news.
//   strict   RULE MESSAGE STACK
//   exit     STATUS
//   full                                        It writes no more of `made` and `freed`.
// From the engine:
//   packets  NAME NAMESAKE OP RELIABLE COUNT    The most that one of its QPs has sent.
// tools/explore/watcher.h has the rest.
namespace uroce::pmd {

inline constexpr char kJournalVariable[] = "UROCE_JOURNAL";  // An absolute path.

}  // namespace uroce::pmd

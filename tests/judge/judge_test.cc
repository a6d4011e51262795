// How `uroce explore` judges a run, from its journal.

#include "tools/explore/judge.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace uroce::explore {
namespace {

using absl::StrCat;

// In these journals, a comma stands for a tab and a semicolon for the end of a line.
constexpr char kServer[] = "process,7,server,1;call,7,create_qp,a1,1,1,,10 /x/server;";
constexpr char kFirstComes[] = "made,7,QP,1,a1;engaged,7,QP,1;";
constexpr char kFirstGoes[] = "told,7,DISCONNECTED;told,7,completion;freed,7,QP,1;";
constexpr char kSecondComes[] = "made,7,QP,2,a1;engaged,7,QP,2;";
constexpr char kStrike[] = "process,8,client,1;struck,8,post_send,b1,1,1;";
constexpr char kServerIsEnded[] = "asked,7,0;died,7,15;";

class JudgeTest : public testing::Test {
 protected:
  static explore::Run RunOf(const std::string& journal) {
    explore::Run run;
    run.trace.Read(absl::StrReplaceAll(StrCat(kServer, journal, "ended,0,0;done,0;"),
                                       {{",", "\t"}, {";", "\n"}}));
    return run;
  }

  void Learn(const std::string& journal, const std::string& report = "") {
    explore::Run run = RunOf(journal);
    run.sanitizer_reports[7] = report;
    baseline_.Add(run);
    for (const Symptom& symptom : judge_.Of(run).symptoms) {
      baseline_.signatures.insert(symptom.signature);
    }
  }

  // The signatures of a run in which a client is killed.
  std::string Symptoms(const std::string& journal, const std::string& report = "") {
    explore::Run run = RunOf(journal);
    run.trial.faults = {{.effect = "kill", .call = 1, .verb = "post_send"}};
    run.sanitizer_reports[7] = report;
    std::vector<std::string> all;
    for (const Symptom& symptom : judge_.Of(run).symptoms) all.push_back(symptom.signature);
    return absl::StrJoin(all, "|");
  }

  Baseline baseline_;
  Symbols symbols_;
  Judge judge_{baseline_, symbols_};
};

TEST_F(JudgeTest, AnOldSanitizerReportHidesNothing) {
  const std::string old = "a.c:1: runtime error\nSUMMARY: UBSan: a.c:1\n";
  const std::string crash = "crash,7,server,11,20 /x/server;died,7,11;";
  Learn("exit,7,0;", old);
  EXPECT_EQ(Symptoms("exit,7,0;", old), "");
  EXPECT_EQ(Symptoms(crash, old), "crash server server+0x20");
  EXPECT_EQ(Symptoms(crash, old + "SUMMARY: UBSan: b.c:2\n"), "sanitizer UBSan: b.c:2");
}

TEST_F(JudgeTest, AServerLeaksOnlyTheConnectionsWhoseEndItHasHeardOf) {
  constexpr char kLeak[] = "leak server QP server+0x10";
  Learn(StrCat(kFirstComes, kFirstGoes, kServerIsEnded));
  EXPECT_EQ(Symptoms(StrCat(kFirstComes, kFirstGoes, kSecondComes, kStrike, kServerIsEnded)), "");
  EXPECT_EQ(Symptoms(StrCat(kFirstComes, kSecondComes, kStrike, kFirstGoes, kServerIsEnded)), "");
  EXPECT_EQ(Symptoms(StrCat(kFirstComes, kStrike, "told,7,PORT_ERR;", kServerIsEnded)), "");
  const std::string told = StrCat(kSecondComes, kStrike, "told,7,DISCONNECTED;");
  EXPECT_EQ(Symptoms(StrCat(told, kServerIsEnded)), kLeak);
  EXPECT_EQ(Symptoms(StrCat(told, kFirstComes, kFirstGoes, kServerIsEnded)), kLeak);
}

TEST_F(JudgeTest, AServerLeaksOnlyIfItServesOn) {
  Learn("died,7,15;");
  const std::string made = StrCat("made,7,QP,1,a1;", kStrike);
  EXPECT_EQ(Symptoms(made + "died,7,15;"), "leak server QP server+0x10");
  EXPECT_EQ(Symptoms(made + "died,7,9;"), "");
  EXPECT_EQ(Symptoms(made + "died,7,256;"), "");
}

TEST_F(JudgeTest, NewsFromBeforeTheFaultLeavesAProcessUnaware) {
  constexpr char kStalls[] = "thread,7,server,7,30 /x/server;stalled,0,1;";
  Learn("exit,7,0;");
  const std::string struck = StrCat(kFirstComes, kFirstGoes, kSecondComes, kStrike);
  EXPECT_EQ(Symptoms(StrCat(struck, kStalls)), "hang server unaware");
  EXPECT_EQ(Symptoms(StrCat(struck, "told,7,event;", kStalls)), "hang server server+0x30");
}

TEST_F(JudgeTest, AServersWorkersMayQueueOnAMutexWhereTheyAlwaysDo) {
  void* lock = dlsym(dlopen("libc.so.6", RTLD_LAZY), "pthread_mutex_lock");
  Dl_info libc{};
  ASSERT_NE(dladdr(lock, &libc), 0);
  const auto waits_at = [&](const char* place) {
    return StrCat("thread,7,server,7,",
                  absl::Hex(static_cast<char*>(lock) - static_cast<char*>(libc.dli_fbase)), " ",
                  libc.dli_fname, ",", place, " /x/server;");
  };
  Learn(StrCat(waits_at("40"), kServerIsEnded));
  EXPECT_EQ(Symptoms(StrCat(kStrike, waits_at("40"), "stalled,0,1;")), "");
  EXPECT_EQ(Symptoms(StrCat(kStrike, waits_at("50"), "stalled,0,1;")), "hang server unaware");
}

}  // namespace
}  // namespace uroce::explore

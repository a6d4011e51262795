#include "verbs_provider/runtime/wake_policy.h"

#include <gtest/gtest.h>

#include <map>
#include <vector>

namespace uroce::verbs_provider {
namespace {

using namespace std::chrono_literals;
using Pause = WaitPolicy::Pause;
using pmd::Attention;
using roce::Duration;
using roce::kNever;
using roce::Time;

class Waits : public testing::Test {
 protected:
  // Polls in vain for so long, each `gap`. A pause lasts `away`. Returns how many of each it made.
  std::map<Pause, int> PollFor(Duration time, Duration gap = 100ns, Duration away = 300ns) {
    std::map<Pause, int> pauses;
    for (const Time end = now_ + time; now_ < end; now_ += gap) {
      const Pause pause =
          policy_.OnEmptyPoll(now_, &cqs_[polls_++ % cqs_.size()], false, through_engine_);
      if (pause == Pause::kNone) continue;
      ++pauses[pause];
      policy_.OnPauseEnded(now_ += away, pause);
    }
    return pauses;
  }

  // Waits for events that each come after `delay`, with a look each `look`. Returns how many of the
  // waits began awake.
  int AwaitEvents(int count, Duration delay, Duration look = 5us) {
    int awake = 0;
    for (int wait = 0; wait < count; ++wait) {
      const Time event = now_ + delay;
      if (policy_.BeginsAwake(now_, through_engine_)) {
        ++awake;
        while (policy_.StaysAwake(now_, now_ >= event)) now_ += look;
      }
      if (now_ < event) policy_.OnEventRead(now_ = event);
    }
    return awake;
  }

  WaitPolicy policy_;
  std::vector<char> cqs_ = {0};
  size_t polls_ = 0;
  Time now_{1s};
  bool through_engine_ = false;
};

TEST_F(Waits, APollLoopYieldsOnlyOnceAPromptAnswerIsOverdue) {
  EXPECT_TRUE(PollFor(3us).empty());
  policy_.OnCompletions();
  EXPECT_TRUE(PollFor(3us).empty());
  auto pauses = PollFor(1ms);
  EXPECT_GT(pauses[Pause::kYield], 200);
  EXPECT_EQ(pauses[Pause::kNap], 0);
}

TEST_F(Waits, APollOfManyCqsInTurnPausesAboutOnceInARound) {
  through_engine_ = true;
  for (const size_t count : {20, 100, 512, 5000}) {
    cqs_.resize(count);
    polls_ = 0;
    auto pauses = PollFor(20ms);
    const auto rounds = static_cast<int>(polls_ / count);
    EXPECT_LE(pauses[Pause::kYield] + pauses[Pause::kNap], rounds) << count;
    EXPECT_GE(pauses[Pause::kNap], rounds / 4) << count;
  }
}

TEST_F(Waits, APollThatMovesFramesNeverPauses) {
  for (int poll = 0; poll < 1000; ++poll) {
    ASSERT_EQ(policy_.OnEmptyPoll(now_ += 1us, cqs_.data(), true, true), Pause::kNone);
  }
}

TEST_F(Waits, APollLoopNapsOnceTheEngineIsLate) {
  through_engine_ = true;
  EXPECT_EQ(PollFor(190us)[Pause::kNap], 0);
  PollFor(20us);
  EXPECT_EQ(PollFor(1ms)[Pause::kYield], 0);
}

TEST_F(Waits, APollLoopNapsForAWhileAfterAYieldHasLostItsCore) {
  PollFor(10us, 100ns, 3ms);
  EXPECT_EQ(PollFor(90ms)[Pause::kYield], 0);
  PollFor(20ms);
  EXPECT_EQ(PollFor(1ms)[Pause::kNap], 0);
}

TEST_F(Waits, ANapIsLongOnlyInACrowdAndWithAnAnswerToEndIt) {
  EXPECT_LE(policy_.LongestNap(now_, true), 50us);
  PollFor(10us, 100ns, 3ms);
  EXPECT_GE(policy_.LongestNap(now_, true), 1ms);
  EXPECT_LE(policy_.LongestNap(now_, false), 50us);
}

TEST_F(Waits, AProgramThatWorksBetweenItsPollsIsNeverPutToSleep) {
  through_engine_ = true;
  auto pauses = PollFor(100ms, 10us, 3ms);
  EXPECT_GT(pauses[Pause::kYield], 0);
  EXPECT_EQ(pauses[Pause::kNap], 0);
}

TEST_F(Waits, PromptEventsAreAwaitedAwakeAndLateOnesAsleep) {
  EXPECT_EQ(AwaitEvents(100, 20us), 100);
  EXPECT_LE(AwaitEvents(2000, 500us), 20);
  EXPECT_GE(AwaitEvents(1000, 20us), 740);
  through_engine_ = true;
  EXPECT_EQ(AwaitEvents(100, 20us), 0);
}

TEST_F(Waits, ALostCoreEndsWaitingAwakeUnlessSleepingIsAsSlow) {
  EXPECT_LE(AwaitEvents(1000, 20us, 3ms), 10);
  policy_ = {};
  EXPECT_GE(AwaitEvents(1000, 2ms, 2ms), 800);
}

class Lanes : public testing::Test {
 protected:
  // One turn of the thread that finds nothing to do. Returns when it wakes next.
  Time IdleTurn(bool cq_armed = false, Time deadline = kNever, bool has_backlog = false) {
    if (const auto later = policy_.OnThreadWoken(now_, false, cq_armed)) return *later;
    EXPECT_FALSE(policy_.RunsAgain(now_, false));
    attention_ = policy_.AttentionFor(now_, cq_armed);
    return policy_.PlanSleep(now_, attention_, false, deadline, has_backlog);
  }

  // The thread serves frames that come each `gap`. Returns how many it had to be woken for.
  int Serve(int frames, Duration gap) {
    int wakes = 0;
    for (bool awake = false; frames-- > 0;) {
      if (!awake) {
        ++wakes;
        policy_.PlanSleep(now_, Attention::kAnything, false, kNever, false);
        EXPECT_EQ(policy_.OnThreadWoken(now_, true, false), std::nullopt);
      }
      const Time next = now_ + gap;
      awake = policy_.RunsAgain(now_, true);
      while (awake && (now_ += 1us) < next) {
        awake = policy_.RunsAgain(now_, false);
        spun_ += awake ? 1us : 0us;
      }
      now_ = next;
    }
    return wakes;
  }

  // Requests that the program answers, or not, after `time`. Returns how many had their ACK held.
  int Exchange(int count, Duration time, bool answered = true) {
    int held = 0;
    for (int request = 0; request < count; ++request) {
      const bool holds = policy_.OnRequests(now_, 1);
      EXPECT_EQ(policy_.EndWaitForAnswer(now_ += time, answered), holds);
      held += holds ? 1 : 0;
    }
    return held;
  }

  // Returns how many of so many small posts were sent at once.
  int Post(int count, bool woke_reader = false) {
    int sent = 0;
    for (int post = 0; post < count; ++post) sent += policy_.OnPost(true, woke_reader) ? 0 : 1;
    return sent;
  }
  void PostBursts(int bursts, int posts) {
    for (int burst = 0; burst < bursts; ++burst) {
      Post(posts);
      policy_.OnEmptyCq(now_ += 10us);
    }
  }

  LanePolicy policy_;
  Time now_{1s};
  Attention attention_{};
  Duration spun_{};
};

TEST_F(Lanes, TheThreadTicksWhileTheProgramPollsAndThenTakesOver) {
  policy_.OnEmptyCq(now_ += 123us);
  const Time stopped = now_;
  const Time tick = IdleTurn();
  EXPECT_EQ(attention_, Attention::kOneSided);
  EXPECT_EQ(tick.time_since_epoch() % 1ms, 0ms) << "as for every other lane";
  for (Time next = tick; next != kNever; next = IdleTurn()) now_ = next;
  EXPECT_EQ(attention_, Attention::kAnything);
  EXPECT_LE(now_ - stopped, 2500us);
}

TEST_F(Lanes, AnArmedCqMakesEveryFrameWakeTheThread) {
  policy_.OnEmptyCq(now_);
  EXPECT_EQ(IdleTurn(true), kNever);
  EXPECT_EQ(attention_, Attention::kAnything);
}

TEST_F(Lanes, AVerbWakesTheThreadOnlyForWhatItWouldSleepThrough) {
  const Time timer = now_ + 50ms;
  EXPECT_EQ(IdleTurn(false, timer), timer);
  EXPECT_FALSE(policy_.MustWakeThread(timer + 1ms, false));
  EXPECT_TRUE(policy_.MustWakeThread(timer - 1ms, false));
  EXPECT_FALSE(policy_.MustWakeThread(timer - 2ms, false)) << "it is on its way";
  IdleTurn();
  EXPECT_TRUE(policy_.MustWakeThread(kNever, true));
  EXPECT_LT(IdleTurn(false, kNever, true), kNever);
  EXPECT_FALSE(policy_.MustWakeThread(kNever, true));
}

TEST_F(Lanes, NeedlessWakeUpsGrowRareWhileTheProgramDoesTheWork) {
  int wakes = 0;
  for (const Time end = now_ + 100ms; now_ < end; ++wakes) {
    policy_.OnEmptyCq(now_);
    now_ = policy_.OnThreadWoken(now_, true, false).value();
  }
  EXPECT_LE(wakes, 110);
}

TEST_F(Lanes, TheThreadStaysAwakeInAStreamAndNotBetweenRareFrames) {
  EXPECT_EQ(Serve(1000, 5us), 1);
  spun_ = {};
  EXPECT_EQ(Serve(1000, 1ms), 1000);
  EXPECT_LT(spun_, 500us);
}

TEST_F(Lanes, AHeldThreadKeepsAwayUntilTheProgramPolls) {
  policy_.HoldThread(now_);
  EXPECT_GT(policy_.OnThreadWoken(now_, true, false), now_);
  policy_.OnEmptyCq(now_);
  EXPECT_EQ(policy_.OnThreadWoken(now_, false, false), std::nullopt);
}

TEST_F(Lanes, AcksWaitOnlyAfterManyPromptAnswers) {
  EXPECT_EQ(Exchange(64, 1us), 0);
  EXPECT_EQ(Exchange(10, 1us), 10);
  EXPECT_FALSE(policy_.OnRequests(now_, 5)) << "for a stream";
  Exchange(100, 1us);
  EXPECT_TRUE(policy_.OnRequests(now_, 1));
  EXPECT_FALSE(policy_.OnRequests(now_, 1)) << "behind another";
}

TEST_F(Lanes, AcksNeverWaitForAProgramThatAnswersLateOrNotAlways) {
  EXPECT_EQ(Exchange(1000, 60us), 0);
  for (int i = 0; i < 1000; ++i) EXPECT_EQ(Exchange(4, 1us) + Exchange(1, 1us, false), 0);
}

TEST_F(Lanes, AtMostOneAckInAThousandWaitsForTheTick) {
  for (const int answers : {10, 100, 500}) {
    policy_ = {};
    int waited = 0;
    for (int requests = 0; requests < 100'000; requests += answers) {
      Exchange(answers, 1us);
      waited += Exchange(1, 1ms, false);
    }
    EXPECT_LE(waited, 100) << answers;
  }
}

TEST_F(Lanes, RequestsAreBatchedOnlyAfterManyLongBursts) {
  PostBursts(1000, 7);
  PostBursts(63, 100);
  EXPECT_EQ(Post(160), 160);
  policy_.OnEmptyCq(now_);
  EXPECT_EQ(Post(160), 10);
  EXPECT_EQ(Post(512, true), 2);
  EXPECT_FALSE(policy_.OnPost(false, false));
}

TEST_F(Lanes, FewBurstsWaitForTheTickIfTheProgramOftenTurnsAway) {
  for (const int polled : {1, 10, 100}) {
    policy_ = {};
    int waited = 0;
    for (int bursts = 0; bursts < 100'000; bursts += polled) {
      PostBursts(polled, 100);
      Post(3);
      waited += policy_.holds_requests() ? 1 : 0;
      now_ += 1ms;
      IdleTurn();
    }
    EXPECT_LE(waited, 800) << polled;
  }
}

}  // namespace
}  // namespace uroce::verbs_provider

#include "verbs_provider/runtime/lane_thread.h"

#include "pmd/ipc/os/clock.h"

namespace uroce::verbs_provider {

int LaneThread::Add(Lane& lane) {
  lanes_[count_] = &lane;
  lane.bell().ShareThreadOf(lanes_.front()->index());
  if (count_ == 0) {
    if (const int error = thread_.Start([this] { Run(); }); error != 0) return error;
  }
  ++count_;
  lane.bell().Kick();
  return 0;
}

void LaneThread::Stop() {
  stopping_ = true;
  if (count_ > 0) lanes_.front()->bell().Kick();
  thread_.Join();
}

void LaneThread::Run() {
  const pmd::Doorbell& bell = lanes_.front()->bell();
  std::array<roce::Time, pmd::kMaxLanes> due{};
  roce::Time now{};
  for (roce::Time until{}; !stopping_;) {
    if (until > now) {
      bell.Sleep(until);
      now = pmd::Now();
    }
    const uint32_t rung = bell.TakeRung();
    until = roce::kNever;
    for (size_t place = 0, count = count_; place < count; ++place) {
      Lane& lane = *lanes_[place];
      const bool is_rung = (rung >> lane.index() & 1) != 0;
      if (is_rung || due[place] <= now) due[place] = lane.TakeTurn(now, is_rung);
      until = std::min(until, due[place]);
    }
  }
}

}  // namespace uroce::verbs_provider

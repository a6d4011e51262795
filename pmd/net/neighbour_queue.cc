#include "pmd/net/neighbour_queue.h"

#include <cerrno>

#include "pmd/ipc/os/clock.h"

namespace uroce::pmd {

NeighbourQueue::NeighbourQueue(EventLoop& loop, Find find, Solicit solicit, const WireClock& clock)
    : find_(std::move(find)),
      solicit_(std::move(solicit)),
      clock_(clock),
      timer_(loop, [this] { Check(); }) {}

void NeighbourQueue::Complete(const Neighbour& next_hop, Route route, Network::RouteCallback done) {
  if (const std::optional<roce::Mac> mac = find_(next_hop)) {
    route.envelope.destination_mac = *mac;
    return done(0, route);
  }
  if (waiting_ == kMaxWaiting) return done(ENOBUFS, {});
  ++waiting_;
  searches_[next_hop].waiters.push_back({route, std::move(done)});
  CheckSoon();
}

void NeighbourQueue::CheckSoon() {
  if (!searches_.empty()) timer_.Set(Now());
}

void NeighbourQueue::Check() {
  const roce::Time now = clock_.Now();
  roce::Time next_due = roce::kNever;
  std::vector<std::pair<std::optional<roce::Mac>, std::vector<Waiter>>> ended;
  for (auto it = searches_.begin(); it != searches_.end();) {
    Search& search = it->second;
    const std::optional<roce::Mac> mac = find_(it->first);
    if (mac || (search.due <= now && search.solicitations == kSolicitations)) {
      waiting_ -= search.waiters.size();
      ended.emplace_back(mac, std::move(search.waiters));
      it = searches_.erase(it);
      continue;
    }
    if (search.due <= now) {
      solicit_(it->first);
      ++search.solicitations;
      search.due = now + kSolicitInterval;
    }
    next_due = std::min(next_due, search.due);
    ++it;
  }
  timer_.Set(clock_.RealTimeOf(next_due));

  // Last, because a callback may ask for another route.
  for (auto& [mac, waiters] : ended) {
    for (Waiter& waiter : waiters) {
      waiter.route.envelope.destination_mac = mac.value_or(roce::Mac{});
      waiter.done(mac ? 0 : ETIMEDOUT, waiter.route);
    }
  }
}

}  // namespace uroce::pmd

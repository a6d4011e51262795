#include "verbs_provider/runtime/lanes.h"

#include "pmd/ipc/os/shortage.h"
#include "roce/text.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kUplinkBytes = 512 * kKiB;
// Nothing holds the wire back, so its frames need more room to wait in.
constexpr size_t kLocalDownlinkBytes = 2048 * kKiB;
constexpr size_t kWireDownlinkBytes = 8192 * kKiB;

}  // namespace

int Lanes::Open() {
  const Uncancellable uncancellable;
  const pmd::Settings& settings = attachment_.settings;
  // --strict follows all of a process's work in one order, and a profile's link rate is for all of
  // it together.
  if (settings.strict || settings.nic.link_bits_per_second != 0) most_ = 1;
  const auto index = static_cast<uint32_t>(count_);
  // A failure is final, since the engine might number further lanes differently after it.
  const size_t most = std::exchange(most_, index);
  const pmd::Descriptor uplink = pmd::CreateRingFile(kUplinkBytes);
  if (!uplink.valid()) return errno;
  const pmd::Descriptor downlink =
      pmd::CreateRingFile(settings.HasWire() ? kWireDownlinkBytes : kLocalDownlinkBytes);
  if (!downlink.valid()) return errno;
  EngineRings rings{pmd::RingWriter(uplink), pmd::RingReader(downlink)};
  if (!rings.uplink.valid() || !rings.downlink.valid()) return ENOMEM;

  const auto added = attachment_.engine.Call(pmd::AddLane{}, {{uplink.get(), downlink.get()}});
  if (added.error != 0) return added.error;
  auto lane = std::make_unique<Lane>(attachment_, index, added.reply.slot, std::move(rings),
                                     groups_[index]);
  groups_[index].lanes = {lane.get()};
  if (const int error = threads_[index % attachment_.cores].Add(*lane); error != 0) {
    groups_[index].lanes.clear();
    return error;
  }
  lanes_[index] = std::move(lane);
  ++count_;
  most_ = most;
  return 0;
}

void Lanes::Stop() {
  for (LaneThread& thread : threads_) thread.Stop();
}

Lane& Lanes::Choose() {
  const auto* least_used = std::min_element(uses_.begin(), uses_.begin() + count_);
  if (*least_used > 0 && count_ < most_) {
    const int error = Open();
    if (error == 0) return *all().back();
    SayIfVerbose(
        {"no-lane", text::StrCat("further CQs share a lock with others: ", pmd::ErrorText(error))});
  }
  Lane& lane = *lanes_[least_used - uses_.begin()];
  if (*least_used == 0) Separate(lane);
  return lane;
}

void Lanes::lock() {
  for (LaneGroup& group : groups_) group.mutex.lock();
}

void Lanes::unlock() {
  for (LaneGroup& group : groups_) group.mutex.unlock();
}

void Lanes::Join(Lane& lane, Lane& other) {
  LaneGroup& group = lane.group();
  LaneGroup& joined = other.group();
  if (&group == &joined) return;
  const std::scoped_lock lock(group.mutex, joined.mutex);
  while (!group.lanes.empty()) group.lanes.back()->MoveTo(joined);
}

// A lane that has joined another has left an empty group behind.
void Lanes::Separate(Lane& lane) {
  if (lane.group().lanes.size() == 1) return;
  LaneGroup& empty =
      *std::ranges::find_if(groups_, [](const LaneGroup& group) { return group.lanes.empty(); });
  const std::scoped_lock lock(lane.group().mutex, empty.mutex);
  lane.MoveTo(empty);
}

LaneUse::~LaneUse() {
  const auto lock = Lock();
  SetArmed(false);
  if (placed_) --lanes_.uses_[lane().index()];
}

void LaneUse::ShareWith(Lane& lane) {
  if (std::exchange(placed_, true)) {
    lanes_.Join(this->lane(), lane);
  } else {
    ++lanes_.uses_[lane.index()];
    const std::scoped_lock lock(this->lane(), lane);
    this->lane().CountArmedCqs(-armed_);
    lane.CountArmedCqs(armed_);
    lane_ = &lane;
  }
  // The CQ may be armed already.
  const std::lock_guard lock(lane);
  if (!armed_) return;
  for (Lane* member : lane.group().lanes) member->LetProgramBlock();
}

}  // namespace uroce::verbs_provider

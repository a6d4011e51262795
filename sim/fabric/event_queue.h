#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <queue>
#include <span>
#include <vector>

#include "roce/wire/traffic_class.h"
#include "sim/fabric/units.h"

namespace uroce::sim::fabric {

struct Frame;

enum class EventKind : uint8_t {
  kAtSwitch,      // The frame has reached the switch that it will leave by the edge `target`.
  kAtHost,        // The frame has reached the host `target`.
  kPortIdle,      // Of the edge `target`, which starts from a switch.
  kHostIdle,      // Of the host `target`'s link.
  kPause,         // For this and the next two, `target` is an edge times 8 plus a priority.
  kResume,        //
  kRenewPause,    //
  kHostTimer,     // Of the host `target`'s adapter.
  kManagerTimer,  // Of its connection manager.
  kFlowsDue,
};

struct Event {
  Picos time{};
  Frame* frame = nullptr;  // With kPortIdle, the one that will probably leave next.
  uint32_t target = 0;
  EventKind kind = EventKind::kFlowsDue;

  // Of the three kinds that concern a pause.
  uint32_t edge() const { return static_cast<uint32_t>(target / roce::kPriorities); }
  uint32_t priority() const { return static_cast<uint32_t>(target % roce::kPriorities); }
};

// Gives events back by time, and those of one time in the order they came. It is a calendar: each
// slot of time has an array, which is sorted when its turn comes. What is due after the last slot
// waits in a heap.
class EventQueue {
 public:
  // A slot lasts 2 to the power of `slot_bits` picoseconds. That affects only the speed, which is
  // best with a few events in each.
  explicit EventQueue(int slot_bits) : slot_bits_(slot_bits) {}

  // The time of the last event taken.
  Picos now() const { return now_; }

  // `time` must not be before now().
  void Push(Picos time, EventKind kind, uint32_t target, Frame* frame = nullptr) {
    const int64_t turn = TurnOf(time);
    if (static_cast<uint64_t>(turn - turn_ - 1) >= kSlots - 1) [[unlikely]] {
      return PushOutsideCalendar({time, frame, target, kind});
    }
    Append(turn, {time, frame, target, kind});
  }

  // The events that are sure to be due soon, in order.
  std::span<const Event> upcoming() const { return {next_, current_.end}; }
  // Once there are none, finds more. Returns false if the queue is empty.
  bool Advance();
  // Takes the first upcoming one.
  Event Pop() {
    now_ = next_->time;
    return *next_++;
  }

 private:
  static constexpr size_t kSlots = 4096;

  // An array with no memory is full.
  struct Array {
    std::unique_ptr<Event[]> begin;
    Event* end = nullptr;
    Event* limit = nullptr;

    void Grow();
  };

  struct FarEvent : Event {
    uint64_t serial;

    bool operator>(const FarEvent& other) const {
      return time != other.time ? time > other.time : serial > other.serial;
    }
  };

  int64_t TurnOf(Picos time) const { return time.count() >> slot_bits_; }
  void Append(int64_t turn, const Event& event) {
    Array& array = slots_[turn & (kSlots - 1)];
    if (array.end == array.limit) MakeRoom(turn & (kSlots - 1));
    *array.end++ = event;
  }
  void MakeRoom(size_t slot);
  void PushOutsideCalendar(const Event& event);
  void AdmitFarEvents();

  Picos now_{};
  int64_t turn_ = 0;
  int slot_bits_;
  Array current_;
  Event* next_ = nullptr;
  std::vector<Array> spares_;  // The last is the likeliest to be in the cache.
  std::priority_queue<FarEvent, std::vector<FarEvent>, std::greater<>> far_;
  uint64_t far_count_ = 0;
  size_t used_slots_ = 0;
  std::array<uint64_t, kSlots / 64> used_{};
  std::array<Array, kSlots> slots_;
};

}  // namespace uroce::sim::fabric

#pragma once

#include <functional>
#include <list>

#include "pmd/engine/switch.h"

namespace uroce::pmd {

// The rings that the engine reads. Each lane has an uplink, whose frames go wherever they are
// addressed. With the bypass off it also has a ring for each local peer, which is read only while
// that peer's downlink has room: so a slow peer holds up its own traffic alone, and loses none.
class Inlets {
 public:
  using XrcRecordHandler = std::function<void(ProcessId from, const Record& record)>;

  Inlets(const Network& network, ProcessTable& processes, Switch& frames, Downlinks& downlinks,
         XrcRecordHandler on_xrc_record)
      : network_(network),
        processes_(processes),
        switch_(frames),
        downlinks_(downlinks),
        on_xrc_record_(std::move(on_xrc_record)) {}

  // An uplink leads to kEngineId.
  void Add(RingReader ring, const LinkEnds& ends);
  // Drains what a process had written, as far as its peers have room, and drops the rings to it.
  void OnProcessGone(ProcessId id);

  // Takes one burst from each ring. Returns whether there was any.
  bool Poll();
  // Takes what has been published so far.
  void Drain();
  // Has the peers whose downlinks hold a ring up ring the engine's doorbell once they have room.
  void RequestWakes();

  // A slow link holds a writer back by keeping the room of the frames that have been read. This is
  // when Poll() next has some to give back.
  roce::Time NextRelease() const;
  // Gives it all back now.
  void ReleaseHeldRoom();

 private:
  struct Inlet {
    RingReader ring;
    LaneId from;
    LaneId to;
    bool writer_gone = false;
    bool held_up = false;           // By its peer.
    roce::Time keeps_room_until{};  // Zero if it keeps none.
    bool awaits_fabric = false;
  };

  bool MayHaveToWait(const Inlet& inlet) const {
    return inlet.to.process == kEngineId && network_.Backlogged();
  }
  bool Pull(Inlet& inlet);
  void Release(Inlet& inlet);
  void OnControlRecord(const Inlet& inlet, const Record& record);

  const Network& network_;
  ProcessTable& processes_;
  Switch& switch_;
  Downlinks& downlinks_;
  XrcRecordHandler on_xrc_record_;
  std::list<Inlet> inlets_;
};

}  // namespace uroce::pmd

#pragma once

#include <array>
#include <map>
#include <memory>

#include "verbs_provider/runtime/event_queue.h"
#include "verbs_provider/runtime/node.h"
#include "verbs_provider/runtime/progress.h"
#include "verbs_provider/runtime/sleep_record.h"

namespace uroce::verbs_provider {

// The node and its thread. A process has one for as long as it has a device open.
class Runtime {
 public:
  // Returns null with errno set, having said why.
  static std::shared_ptr<Runtime> Acquire();
  // The one that was acquired last, or null.
  static std::shared_ptr<Runtime> Latest();

  explicit Runtime(Attachment attachment) : node_(std::move(attachment)), progress_(node_) {}

  Node& node() { return node_; }
  Progress& progress() { return progress_; }

  // A completion channel has a queue while it has CQs, which own that. These need the mutex.
  std::shared_ptr<EventQueue> EventsOf(const void* channel, int socket);
  EventQueue* FindEvents(const void* channel) const;
  void EndCompletionEvents();
  SpinRecord& event_spins() { return event_spins_; }
  SleepRecord& event_sleeps() { return event_sleeps_; }

  // How many verbs objects of each kind the process has on each device.
  static constexpr size_t kMaxObjectKinds = 16;
  uint32_t& object_count(uint32_t device, size_t kind) { return object_counts_[device][kind]; }
  // What its MRs would have pinned.
  uint64_t& locked_bytes() { return locked_bytes_; }

 private:
  Node node_;
  Progress progress_;
  std::map<const void*, std::weak_ptr<EventQueue>> channels_;
  SpinRecord event_spins_;
  SleepRecord event_sleeps_;
  std::array<std::array<uint32_t, kMaxObjectKinds>, pmd::kMaxDevices> object_counts_{};
  uint64_t locked_bytes_ = 0;
};

}  // namespace uroce::verbs_provider

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "pmd/ipc/control/stats_messages.h"
#include "pmd/server/event_loop.h"

namespace uroce::pmd {

// Keeps each port's `counters` and `hw_counters` files, and writes them only for a reader: before
// one opens a file through the shim, and after any other has read one.
class CounterFiles {
 public:
  using Source = std::function<std::vector<DeviceStats>()>;

  // `root` is the runtime folder.
  CounterFiles(EventLoop& loop, const std::string& root, Source source);

 private:
  struct File {
    std::string path;
    std::optional<uint64_t> written{};
  };

  void Listen(EventLoop& loop, const std::string& root);
  void OnAsked();
  void OnRead();
  void Refresh();

  Source source_;
  std::vector<File> files_;  // For each device in turn.
  Descriptor listener_;
  Descriptor reads_;
  std::optional<EventLoop::Watch> listener_watch_;
  std::optional<EventLoop::Watch> reads_watch_;
};

}  // namespace uroce::pmd

#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "pmd/ipc/control/verbs_messages.h"
#include "pmd/ipc/rings/board.h"
#include "pmd/ipc/rings/qp_record_table.h"
#include "pmd/ipc/settings/settings.h"
#include "pmd/ipc/sockets/frame_sender.h"
#include "roce/memory/key_table.h"
#include "verbs_provider/runtime/engine_client.h"

namespace uroce::verbs_provider {

// What all the lanes of a process share, most of it from the engine. It needs no lock.
struct Attachment {
  // Returns 0 or an errno.
  int Attach(const std::string& engine_name);

  bool dead() const { return failed.load(std::memory_order_relaxed); }
  bool through_engine() const { return engine_sees_all || settings.HasWire(); }
  // Null while frames have to go to the wire through the engine.
  pmd::FrameSender* WireSender() const {
    return !engine_sees_all && board->wire.open ? wire_sender.get() : nullptr;
  }

  EngineClient engine;
  GuardedChannel notices;
  pmd::ProcessId id = 0;
  uint32_t devices = 0;
  pmd::FabricPace pace;
  pmd::Settings settings;  // As they were when this process attached.
  uint32_t cores = 1;      // That the process may use.
  pmd::BoardMapping board;
  pmd::QpRecordTable qp_records{{}};
  std::shared_ptr<roce::KeyTable> keys;
  std::unique_ptr<pmd::FrameSender> wire_sender;

  std::atomic<uint32_t> ethernet_mtu = 0;
  std::atomic<bool> engine_sees_all = false;  // For faults or a capture.
  std::atomic<bool> may_lose_frames = false;
  // The devices have failed, the engine has gone, or this is a forked child.
  std::atomic<bool> failed = false;
  bool inherited = false;  // It is the last of these.
};

}  // namespace uroce::verbs_provider

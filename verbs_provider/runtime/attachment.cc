#include "verbs_provider/runtime/attachment.h"

#include <sched.h>
#include <sys/random.h>

#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/control/source_digest.h"
#include "pmd/ipc/os/clock.h"
#include "pmd/ipc/sockets/packet_sender.h"
#include "pmd/ipc/sockets/udp_sender.h"

namespace uroce::verbs_provider {
namespace {

// Its callers hold another lock, so no signal handler runs meanwhile.
class SharedKeyTable : public roce::KeyTable {
 public:
  using KeyTable::KeyTable;

 private:
  void Lock() const override { mutex_.lock(); }
  void Unlock() const override { mutex_.unlock(); }

  alignas(pmd::kCacheLine) mutable std::mutex mutex_;
};

uint64_t RandomSeed() {
  auto seed = static_cast<uint64_t>(pmd::Now().time_since_epoch().count());
  [[maybe_unused]] const ssize_t filled = getrandom(&seed, sizeof seed, GRND_NONBLOCK);
  return seed;
}

uint32_t CountCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

}  // namespace

int Attachment::Attach(const std::string& engine_name) {
  using File = pmd::Attach::File;
  pmd::Channel control;
  if (const int error = pmd::ConnectToEngine(engine_name, control); error != 0) return error;
  const auto checked = control.Call(pmd::CheckDigest{}, pmd::kSourceDigest);
  if (checked.error != 0) return checked.error;
  auto answer = control.Call(pmd::Attach{});
  if (answer.error != 0) return answer.error;
  auto& files = answer.descriptors;
  std::optional<pmd::Settings> given = pmd::DeserializeSettings(answer.text);
  id = answer.reply.id;
  devices = answer.reply.devices;
  pace = answer.reply.pace;
  if (!given || files.size() != File::kFileCount || devices == 0 || devices > pmd::kMaxDevices) {
    return EPROTO;
  }

  engine.Reset(std::move(control));
  notices.Reset(pmd::Channel(std::move(files[File::kNotices])));
  settings = *std::move(given);
  cores = CountCores();
  engine_sees_all = !settings.BypassesEngine();
  may_lose_frames = settings.HasWire() || !settings.faults.empty() || !settings.fabric.empty();
  keys = std::make_shared<SharedKeyTable>(RandomSeed());
  if (settings.nic.distinct_keys) keys->MakeKeysDistinct();
  board = pmd::BoardMapping(files[File::kBoard], std::move(files[File::kEngineBell]));
  qp_records = pmd::QpRecordTable(pmd::SharedMemory(files[File::kQpRecords]));
  if (!board.valid() || !qp_records.valid()) return ENOMEM;
  if (settings.udp) wire_sender = std::make_unique<pmd::UdpSender>();
  // With its own rights, so that the engine lends it none.
  if (const uint32_t interface = board->wire.interface; interface != 0 && !engine_sees_all) {
    wire_sender = pmd::PacketSender::Open(interface);
  }
  return 0;
}

}  // namespace uroce::verbs_provider

#include "verbs_provider/runtime/notices.h"

#include <poll.h>
#include <sys/socket.h>

#include "pmd/ipc/control/explanations.h"
#include "pmd/ipc/control/xrc_messages.h"
#include "pmd/ipc/os/shortage.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/runtime/verb_faults.h"

namespace uroce::verbs_provider {
namespace {

// Nothing wakes the thread when the program closes its descriptors, or has no thread left.
constexpr timespec kCheckupInterval{.tv_sec = 1};

// Calls `handle(body)` if the notice is of that type.
template <typename Notice, typename Handle>
void If(const pmd::Message& notice, Handle handle) {
  if (notice.type != Notice::kType) return;
  if (const std::optional<Notice> body = notice.As<Notice>()) handle(*body);
}

}  // namespace

Notices::~Notices() {
  stopping_ = true;
  if (attachment_.notices.IsIntact()) shutdown(attachment_.notices->fd(), SHUT_RD);
}

int Notices::Start() {
  for (uint32_t device = 0; device < attachment_.devices; ++device) {
    const auto state = attachment_.engine.Call(pmd::QueryDevice{device});
    if (state.error != 0) return state.error;
    devices_.push_back(state.reply);
  }
  attachment_.ethernet_mtu = devices_.front().ethernet_mtu;
  IntroduceProcess(attachment_.engine);
  return thread_.Start([this] { RunThread(); });
}

void Notices::RunThread() {
  pollfd socket{attachment_.notices->fd(), POLLIN};
  while (!attachment_.dead()) {
    const bool quiet = ppoll(&socket, 1, &kCheckupInterval, nullptr) == 0;
    if (stopping_) return;
    // The process exits with its last thread.
    if (quiet && Thread::ProgramHasEnded()) break;
    const std::lock_guard lock(mutex_);
    Read();
  }
  lanes_.Stop();
}

void Notices::Read() {
  if (attachment_.dead()) return;
  const Uncancellable uncancellable;
  // librdmacm calls verbs between a failure and the return of its errno.
  const int errno_before = errno;
  if (!attachment_.engine.IsIntact() || !attachment_.notices.IsIntact() ||
      !attachment_.board.HasEngineBell()) {
    RemoveDevices("the program has closed descriptors that the device needs");
  }
  for (pmd::Message notice; !attachment_.dead();) {
    const int error = attachment_.notices->Receive(notice, pmd::Channel::Wait::kNo);
    if (error == EAGAIN || stopping_) break;
    error == 0 ? OnNotice(notice) : RemoveDevices("the engine has gone");
  }
  errno = errno_before;
}

template <typename Change>
void Notices::Update(pmd::LaneId id, Change change) {
  if (id.index < lanes_.all().size()) lanes_.all()[id.index]->Update(change);
}

void Notices::OnNotice(const pmd::Message& notice) {
  If<pmd::Remark>(notice, [&](const auto&) {
    for (const roce::Explanation& line : pmd::UnpackExplanations(notice.text)) Say(line);
  });
  If<pmd::LinkOpened>(notice, [&](const auto& link) { OnLinkOpened(link, notice); });
  If<pmd::LinkWanted>(notice, [&](const auto& link) { HandOver(link.ends); });
  If<pmd::LinkRefused>(notice, [&](const auto& link) {
    SayNoRing("the engine has no descriptor or memory left");
    Update(link.ends.from, [&](Datapath& path) { path.OnLinkRefused(link.ends.to); });
  });
  If<pmd::PeerGone>(notice, [&](const auto& gone) {
    if (gone.peer == pmd::kEngineId) return;
    for (const auto& lane : lanes_.all()) {
      lane->Update([&](Datapath& path) { path.OnPeerGone(gone.peer); });
    }
  });
  If<pmd::DeviceChanged>(notice, [&](const auto& change) { OnDeviceChanged(change); });
  If<pmd::DeviceFailed>(notice, [&](const auto&) { FailDevices(notice.text); });
  If<pmd::FaultsChanged>(notice, [&](const auto& change) { OnFaultsChanged(change); });
  If<pmd::XrcTargetEvent>(notice, [&](const auto& raised) {
    for (DeviceListener* listener : listeners_) listener->OnXrcTargetEvent(raised.qp, raised.event);
  });
}

void Notices::OnLinkOpened(const pmd::LinkOpened& link, const pmd::Message& notice) {
  pmd::RingReader ring;
  if (notice.descriptors.size() == 1) ring = pmd::RingReader(notice.descriptors.front());
  if (!ring.valid()) {
    SayNoRing(pmd::ErrorText(notice.error != 0 ? notice.error : ENOMEM));
    return HandOver(link.ends);
  }
  Update(link.ends.to, [&](Datapath& path) {
    path.AddInlet(link.ends.from, link.writer_slot, std::move(ring));
    path.CatchUp();
  });
}

void Notices::HandOver(const pmd::LinkEnds& ends) {
  if (ends.from.process == pmd::kEngineId) return;
  Update(ends.to, [&](Datapath& path) { path.RemoveInlet(ends.from); });
  attachment_.engine.Call(pmd::HandOverLink{ends});
}

void Notices::OnDeviceChanged(const pmd::DeviceChanged& change) {
  if (change.device >= devices_.size()) return;
  const pmd::DeviceState before = std::exchange(devices_[change.device], change.state);
  attachment_.ethernet_mtu = devices_.front().ethernet_mtu;
  for (DeviceListener* listener : listeners_) {
    listener->OnDeviceChanged(change.device, before, change.state);
  }
  // A port has one device.
  if (change.state.removed) RemoveDevices("the device's interface has been deleted");
}

void Notices::OnFaultsChanged(const pmd::FaultsChanged& change) {
  if (change.any != 0) attachment_.may_lose_frames = attachment_.engine_sees_all = true;
  // The QP errors of this change are in the downlinks.
  for (const auto& lane : lanes_.all()) {
    lane->Update([&](Datapath& path) {
      if (change.any != 0) path.ExpectLoss();
    });
  }
  TakeFaults(attachment_.engine, change);
}

void Notices::FailDevices(const std::string& reason) {
  for (const auto& lane : lanes_.all()) lane->CatchUp();
  const std::lock_guard lock(lanes_);
  attachment_.failed = true;
  Say({"device-fatal", "DEVICE_FATAL: " + reason + ", and all QPs are now in the error state"});
  for (const auto& lane : lanes_.all()) lane->adapter().FailAllQps();
  for (DeviceListener* listener : listeners_) listener->OnDeviceFatal();
}

void Notices::RemoveDevices(const std::string& reason) {
  FailDevices(reason);
  for (DeviceListener* listener : listeners_) listener->OnDeviceRemoved();
  // An engine that still runs tells the peers.
  if (attachment_.notices.IsIntact()) shutdown(attachment_.notices->fd(), SHUT_RDWR);
}

}  // namespace uroce::verbs_provider

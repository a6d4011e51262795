#include "pmd/cm/cm_service.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <random>
#include <set>

#include "pmd/cm/commands.h"
#include "pmd/cm/network_watch.h"
#include "pmd/ipc/control/cm_messages.h"
#include "roce/wire/frame_builder.h"

namespace uroce::pmd {
namespace {

constexpr size_t kMaxFiles = 16384;

// What every copy of a socket's descriptor has in common. 0 for anything else.
ino_t IdentityOf(const Descriptor& socket) {
  struct stat status {};
  return fstat(socket.get(), &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

roce::cm::Manager::Options ProtocolOptions(const Settings& settings) {
  // Not the seed of the faults: a restarted engine must not repeat its IDs to a peer.
  return {.seed = std::random_device()(), .negotiate_mtu = !settings.no_mtu_negotiation};
}

}  // namespace

class CmService::Parts {
 public:
  Parts(const Settings& settings, EventLoop& loop, Network& network, roce::Counters& counters,
        SendFrame send)
      : loop_(loop),
        network_(network),
        counters_(counters),
        send_(std::move(send)),
        addressing_(loop, network, ports_, settings),
        connector_(loop, network, ids_, ports_, ProtocolOptions(settings),
                   [this](const roce::cm::Datagram& datagram) { Send(datagram); }),
        commands_(network, ids_, ports_, addressing_, connector_, settings.nic),
        network_watch_(network, ids_, ports_, connector_) {}

  void Open(Connection& connection);
  void Run(Connection& connection, const RunCmCommand& request, Message& message);
  void Receive(const roce::Packet& packet);
  std::vector<pid_t> Users() const;
  std::vector<std::pair<const cm::Id*, uint32_t>> Ids();
  GidSlots GidsInUse(uint32_t device);
  std::string Listeners() const { return ports_.DescribeListeners(kMaxMessageBytes / 2); }
  roce::Time NeededUntil() const { return connector_.NeededUntil(); }

 private:
  cm::EventFile* Find(const Descriptor& application_end);
  int RunCommand(uint32_t command, cm::Call& call);
  CmIdSummary Summarize(uint32_t number);
  void Close(ino_t identity);
  void Send(const roce::cm::Datagram& datagram);

  EventLoop& loop_;
  const Network& network_;
  roce::Counters& counters_;
  SendFrame send_;
  roce::Psn next_psn_;
  std::map<ino_t, cm::EventFile> files_;
  cm::NumberedTable<cm::Id> ids_;
  cm::PortTable ports_;
  cm::Addressing addressing_;
  cm::Connector connector_;
  cm::Commands commands_;
  cm::NetworkWatch network_watch_;
};

void CmService::Parts::Open(Connection& connection) {
  int ends[2];
  // A stream, because that wakes every thread that waits on it.
  if (files_.size() >= kMaxFiles || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return connection.Refuse(ENFILE);
  }
  const Descriptor application_end(ends[1]);
  const ino_t identity = IdentityOf(application_end);
  files_.try_emplace(identity, loop_, Descriptor(ends[0]), connection.pid(),
                     [this, identity] { Close(identity); });
  connection.Reply(Empty{}, {}, std::span(&ends[1], 1));
}

void CmService::Parts::Run(Connection& connection, const RunCmCommand& request, Message& message) {
  std::vector<Descriptor>& attached = message.descriptors;
  cm::EventFile* file = attached.empty() ? nullptr : Find(attached[0]);
  if (file == nullptr) return connection.Refuse(EBADF);
  const std::string_view text = message.text;
  if (request.input_bytes > text.size()) return connection.Refuse(EINVAL);
  file->set_user(connection.pid());

  cm::Call call{.file = *file,
                .old_file = attached.size() > 1 ? Find(attached[1]) : nullptr,
                .input = text.substr(0, request.input_bytes),
                .option = text.substr(request.input_bytes),
                .response_capacity = request.response_bytes};
  const int error = RunCommand(request.command, call);
  // EAGAIN only says that no event is pending.
  file->EndCommand(cm::FunctionOf(request.command), error == EAGAIN ? 0 : error);
  connector_.Flush();
  file->QuietIfEmpty(attached[0].get());
  if (call.old_file != nullptr) call.old_file->QuietIfEmpty(attached[1].get());
  // Our copies must not outlast a close() that follows the reply.
  attached.clear();
  connection.Reply(RunCmCommand::Reply{error, static_cast<uint32_t>(call.response.size()),
                                       Summarize(call.subject)},
                   call.response + file->TakeNotes());
}

void CmService::Parts::Receive(const roce::Packet& packet) {
  if (packet.queue_key != roce::cm::kManagementQueueKey) {
    return counters_.Add(roce::Counter::kDropQueueKey);
  }
  const std::optional<roce::cm::Mad> mad = roce::cm::Decode(packet.payload);
  if (!mad || packet.opcode != roce::cm::ManagementHeaders({}).opcode ||
      packet.envelope.source.IsMulticast() || packet.envelope.destination.IsMulticast()) {
    return counters_.Add(roce::Counter::kDropBadMad);
  }
  connector_.Receive(packet.envelope, *mad);
  connector_.Flush();
}

std::vector<pid_t> CmService::Parts::Users() const {
  std::set<pid_t> users;
  for (const auto& [identity, file] : files_) users.insert(file.user());
  return {users.begin(), users.end()};
}

std::vector<std::pair<const cm::Id*, uint32_t>> CmService::Parts::Ids() {
  std::vector<std::pair<const cm::Id*, uint32_t>> all;
  for (const uint32_t number : ids_.NumbersWhere([](const cm::Id&) { return true; })) {
    const cm::Id* id = ids_.Find(number);
    const roce::cm::Connection* connection = connector_.ConnectionOf(*id);
    all.emplace_back(id, connection != nullptr ? connection->local_qp() : 0);
  }
  return all;
}

GidSlots CmService::Parts::GidsInUse(uint32_t device) {
  GidSlots slots = 0;
  for (const auto& [id, qp] : Ids()) {
    if (id->device != device || id->route.envelope.source.IsZero()) continue;
    slots |= GidSlots{1} << network_.devices()[device].SlotOfGid(id->route.gid_index);
  }
  return slots;
}

cm::EventFile* CmService::Parts::Find(const Descriptor& application_end) {
  const auto found = files_.find(IdentityOf(application_end));
  return found == files_.end() ? nullptr : &found->second;
}

int CmService::Parts::RunCommand(uint32_t command, cm::Call& call) {
  const int error = commands_.Run(command, call);
  if (error != EADDRINUSE && error != EADDRNOTAVAIL) return error;
  // The port's holder may have closed its file before the event loop could tell us.
  std::vector<ino_t> closed;
  for (const auto& [identity, file] : files_) {
    const bool in_use = &file == &call.file || &file == call.old_file;
    if (!in_use && file.IsClosed()) closed.push_back(identity);
  }
  for (const ino_t identity : closed) Close(identity);
  return closed.empty() ? error : commands_.Run(command, call);
}

CmIdSummary CmService::Parts::Summarize(uint32_t number) {
  const cm::Id* id = ids_.Find(number);
  if (id == nullptr) return {.number = number};
  return {id->context, number, id->events_reported, /*exists=*/1, id->device.has_value()};
}

void CmService::Parts::Close(ino_t identity) {
  commands_.Close(files_.at(identity));
  files_.erase(identity);
  connector_.Flush();
}

void CmService::Parts::Send(const roce::cm::Datagram& datagram) {
  send_(roce::BuildFrame(datagram.envelope, roce::cm::ManagementHeaders(next_psn_),
                         roce::cm::Encode(datagram.mad)));
  next_psn_ = next_psn_ + 1;
}

CmService::CmService(const Settings& settings, EventLoop& loop, ControlServer& server,
                     Network& network, roce::Counters& counters, const SendFrame& send) {
  for (uint32_t host = 0; host < network.hosts(); ++host) {
    hosts_.push_back(std::make_unique<Parts>(settings, loop, network.OfHost(host), counters, send));
  }
  server.Handle<OpenCmFile>([this](Connection& connection, const OpenCmFile&, Message&) {
    hosts_[connection.host()]->Open(connection);
  });
  server.Handle<RunCmCommand>(
      [this](Connection& connection, const RunCmCommand& request, Message& message) {
        hosts_[connection.host()]->Run(connection, request, message);
      });
  server.Handle<ListCmListeners>([this](Connection& connection, auto request, Message&) {
    if (request.host >= hosts_.size()) return connection.Refuse(ENODEV);
    connection.Reply(Empty{}, hosts_[request.host]->Listeners());
  });
}

CmService::~CmService() = default;

void CmService::Receive(const roce::Packet& packet, uint32_t host) {
  hosts_[host]->Receive(packet);
}

std::vector<pid_t> CmService::Users() const {
  std::vector<pid_t> users;
  for (const auto& host : hosts_) std::ranges::copy(host->Users(), std::back_inserter(users));
  return users;
}

std::vector<std::pair<const cm::Id*, uint32_t>> CmService::Ids(uint32_t host) const {
  return hosts_[host]->Ids();
}

// A cluster's addresses never change, so this is never asked of one.
GidSlots CmService::GidsInUse(uint32_t device) const { return hosts_.front()->GidsInUse(device); }

roce::Time CmService::NeededUntil() const { return hosts_.front()->NeededUntil(); }

}  // namespace uroce::pmd

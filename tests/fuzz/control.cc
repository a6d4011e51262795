// Two processes that say anything to a whole engine, on its socket and in the memory that they
// share with it, while frames come from its wire. The engine lasts from input to input, since DPDK
// has only so many rings to give.

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "pmd/engine/nic.h"
#include "pmd/engine/process_table.h"
#include "pmd/ipc/control/fault_messages.h"
#include "pmd/ipc/control/xrc_messages.h"
#include "roce/wire/frame_builder.h"
#include "tests/fuzz/fake_engine.h"
#include "tests/fuzz/frames.h"
#include "tests/fuzz/fuzzers.h"

namespace uroce::fuzz {
namespace {

using pmd::Channel;
using pmd::RecordKind;

class FuzzedEngine {
 public:
  FuzzedEngine() {
    const auto open_fake = [](const pmd::Settings&, pmd::EventLoop&, pmd::FramePool&,
                              roce::Counters&) -> absl::StatusOr<std::unique_ptr<pmd::Network>> {
      return std::make_unique<FakeNetwork>();
    };
    // `udp` only tells the switch that there is a wire.
    auto nic = pmd::Nic::Open({.udp = true, .seed = 1}, server.loop(), server.control(), open_fake);
    Require(nic.ok(), std::string(nic.status().message()).c_str());
    nic_ = *std::move(nic);
  }

  void Turn() {
    bool turned = false;
    nic_->Run([&turned] { return std::exchange(turned, true); });
  }
  FakeNetwork& network() { return static_cast<FakeNetwork&>(nic_->network()); }
  bool HasUsers() const { return !nic_->Users().empty(); }

  PrivateServer server;

 private:
  // Always readable, so that the engine never sleeps.
  pmd::Descriptor alarm_{eventfd(1, EFD_CLOEXEC)};
  pmd::EventLoop::Watch watch_{server.loop(), alarm_.get(), [] {}};
  std::unique_ptr<pmd::Nic> nic_;
};

constexpr size_t kRingBytes = 512 * 1024;

struct Client {
  Channel channel;
  pmd::ProcessId id = 0;
  std::vector<pmd::Descriptor> files;       // Of its uplink and downlink.
  std::vector<pmd::Descriptor> attachment;  // The engine lets go of a process that closes these.
  pmd::RingWriter uplink, link;
  pmd::RingReader downlink;
  std::string lease;  // Of the XRC target that it was last lent.
};

// The low bit of a step's byte says which client it is for.
enum ControlStep {
  kAttach,
  kAllocateQp,
  kSendFrame,
  kWireFrame,
  kOpenLink,
  kVerbsRequest,
  kOpenTarget,
  kModifyTarget,
  kXrcRequest,
  kChangeFaults,
  kWriteRecord,
  kScribble,
  kRawRequest,
  kRawDatagram,
  kHangUp,
  kControlSteps
};

class Clients {
 public:
  Clients(FuzzedEngine& engine, Input& input) : engine_(engine), input_(input) {}

  bool Run() {
    while (!input_.empty()) {
      const uint8_t choice = input_.Byte();
      Client& client = clients_[choice % 2];
      if (!client.channel.valid()) Connect(client);
      Step(static_cast<ControlStep>(choice / 2 % kControlSteps), client, clients_[1 - choice % 2]);
      engine_.Turn();
      for (Client& reader : clients_) ReadDownlink(reader);
    }
    clients_ = {};
    Client last;
    Connect(last);
    const pmd::ChangeFaults none{.action = pmd::ChangeFaults::Action::kReplace};
    const std::optional<pmd::Message> reply = Ask(last, pmd::Message::Of(none.kType, none));
    Require(reply && reply->error == 0, "the engine no longer answers");
    Require(!engine_.HasUsers(), "a process that has gone stayed in the engine");
    return delivered_;
  }

 private:
  void Connect(Client& client) {
    client.channel = engine_.server.Connect();
    engine_.Turn();
  }

  // Some replies wait for other processes, so there may be none.
  std::optional<pmd::Message> Ask(Client& client, const pmd::Message& request) {
    pmd::Message reply;
    while (client.channel.Receive(reply, Channel::Wait::kNo) == 0) continue;
    client.channel.Send(request, Channel::Wait::kNo);
    for (int turns = 0; turns < 3; ++turns) {
      engine_.Turn();
      if (client.channel.Receive(reply, Channel::Wait::kNo) == 0) return reply;
    }
    return std::nullopt;
  }

  template <typename Request>
  pmd::Message Call(Client& client, const Request& request, std::string text = {},
                    std::span<const int> fds = {}) {
    pmd::Message message = pmd::Message::Of(Request::kType, request, std::move(text));
    message.Attach(fds);
    input_.Damage(message.body);
    return Ask(client, message).value_or(pmd::Message{.error = EAGAIN});
  }

  // The numbers of QPs, domains and SRQs depend on earlier inputs, so each is named by its age.
  uint32_t Recent(const std::vector<uint32_t>& numbers) {
    const uint8_t age = input_.Byte();
    return age < numbers.size() ? numbers[numbers.size() - 1 - age] : age % 4;
  }
  static void Note(const pmd::Message& reply, std::vector<uint32_t>& numbers) {
    if (const std::optional<uint32_t> number = reply.As<uint32_t>()) numbers.push_back(*number);
  }

  void Step(ControlStep step, Client& client, const Client& other) {
    switch (step) {
      case kAttach:
        return Attach(client);
      case kAllocateQp:
        return Note(Call(client, pmd::AllocateQp{}), qps_);
      case kSendFrame: {
        const uint32_t source = Recent(qps_);
        return Write(client, {RecordKind::kFrame, source, Frame(kOwnIpv4)});
      }
      case kWireFrame:
        return engine_.network().Arrive(Frame(kFarIpv4));
      case kOpenLink: {
        const pmd::Descriptor file = pmd::CreateRingFile(kRingBytes);
        client.link = pmd::RingWriter(file);
        Call(client, pmd::OpenLink{{{client.id}, {other.id}}}, {}, {{file.get()}});
        return;
      }
      case kVerbsRequest:
        return AskAboutVerbs(client, other);
      case kOpenTarget:
        Note(Call(client, pmd::OpenXrcDomain{}), domains_);
        Note(Call(client, pmd::AllocateXrcSrq{Recent(domains_)}), srqs_);
        return Note(Call(client, pmd::OpenXrcTarget{Recent(domains_)}), qps_);
      case kModifyTarget:
        return ModifyTarget(client);
      case kXrcRequest:
        return AskAboutXrc(client);
      case kChangeFaults: {
        const pmd::ChangeFaults change{static_cast<pmd::ChangeFaults::Action>(input_.Below(5))};
        Call(client, change, std::string(input_.Bytes(input_.Below(64))) + '\0');
        return;
      }
      case kWriteRecord:
        return WriteRecord(client, other);
      case kScribble:
        return Scribble(client);
      case kRawRequest:
        Ask(client, {.type = input_.Take<uint16_t>(),
                     .body = std::string(input_.Bytes(input_.Byte())),
                     .text = std::string(input_.Bytes(input_.Byte()))});
        return;
      case kRawDatagram: {
        const std::string_view bytes = input_.Bytes(input_.Byte());
        send(client.channel.fd(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        return;
      }
      default:
        client = {};
    }
  }

  void Attach(Client& client) {
    pmd::Message reply = Call(client, pmd::Attach{});
    const std::optional<pmd::Attach::Reply> attached = reply.As<pmd::Attach::Reply>();
    if (!attached || reply.descriptors.size() != pmd::Attach::kFileCount) return;
    client.id = attached->id;
    client.attachment = std::move(reply.descriptors);
    client.files.clear();
    client.uplink = pmd::RingWriter(client.files.emplace_back(pmd::CreateRingFile(kRingBytes)));
    client.downlink = pmd::RingReader(client.files.emplace_back(pmd::CreateRingFile(kRingBytes)));
    Call(client, pmd::AddLane{}, {}, {{client.files[0].get(), client.files[1].get()}});
  }

  void AskAboutVerbs(Client& client, const Client& other) {
    const uint32_t kind = input_.Below(10);
    const uint32_t qp = Recent(qps_);
    if (kind == 0) Call(client, pmd::ReleaseQp{qp});
    if (kind == 1) Call(client, pmd::SetRetryPeriod{qp});
    if (kind == 2) Call(client, pmd::AddLane{});
    if (kind == 3) Call(client, pmd::QueryDevice{});
    if (kind == 4) Call(client, pmd::ResolvePath{0, 1, Destination()});
    if (kind == 5) Call(client, pmd::SetMembership{kGroupIpv4, 0, input_.Byte()});
    if (kind == 6) Call(client, pmd::Introduce{});
    if (kind == 7) Call(client, pmd::ConfirmFaults{UINT64_MAX});
    if (kind == 8) Call(client, pmd::AllocateQp{0, input_.Byte()});
    if (kind == 9) Call(client, pmd::HandOverLink{{{other.id}, {client.id}}});
  }

  void AskAboutXrc(Client& client) {
    const uint32_t kind = input_.Below(7);
    const uint32_t domain = Recent(domains_);
    if (kind == 0) Call(client, pmd::CloseXrcDomain{domain});
    if (kind == 1) Note(Call(client, pmd::AllocateXrcSrq{domain}), srqs_);
    if (kind == 2) Call(client, pmd::ReleaseXrcSrq{Recent(srqs_)});
    if (kind == 3) Call(client, pmd::OpenXrcTarget{domain, Recent(qps_)});
    if (kind == 4) Call(client, pmd::CloseXrcTarget{Recent(qps_)});
    if (kind == 5) Call(client, pmd::QueryXrcTarget{Recent(qps_)});
    if (kind != 6) return;
    // The domain that is tied to a file, which both clients can open.
    const pmd::OpenXrcDomain open{0, input_.Among({O_CREAT, 0, O_CREAT | O_EXCL})};
    pmd::Message message = pmd::Message::Of(open.kType, open);
    message.Attach({{domain_file_.get()}});
    if (const std::optional<pmd::Message> reply = Ask(client, message)) Note(*reply, domains_);
  }

  void ModifyTarget(Client& client) {
    const uint32_t qp = Recent(qps_);
    const auto to = static_cast<roce::QpState>(input_.Below(7));
    const auto from = to == roce::QpState::kRtr ? roce::QpState::kInit : roce::QpState::kReset;
    Call(client, pmd::ModifyXrcTarget{
                     qp,
                     roce::kAttrState | RequiredAttributes(roce::QpType::kXrcTarget, from, to),
                     {.state = to,
                      .responder_depth = 4,
                      .access = roce::kRemoteAccess,
                      .path_mtu = 256,
                      .path = {.envelope = {kOwnIpv4, kFarIpv4}}}});
  }

  roce::Gid Destination() { return input_.Among({kOwnIpv4, kFarIpv4, kGroupIpv4}); }

  std::vector<uint8_t> Frame(const roce::Gid& source) {
    const roce::Envelope envelope{source, Destination()};
    const roce::Headers headers{
        .opcode = input_.Byte(),
        .ack_request = true,
        .destination_qp = envelope.destination == kGroupIpv4 ? roce::kMulticastQp : Recent(qps_),
        .psn = roce::Psn(input_.Near(0U)),
        .xrc_srq = Recent(srqs_)};
    std::vector<uint8_t> frame = roce::BuildFrame(envelope, headers, {});
    input_.Damage(frame);
    MendChecksums(frame);
    return frame;
  }

  void Write(Client& client, const pmd::Record& record) {
    pmd::RingWriter& ring = input_.Flag() ? client.link : client.uplink;
    if (!ring.valid() || record.bytes.size() > pmd::kMaxRecordBytes) return;
    ring.Write(record, ring.capacity());
    ring.Publish();
  }

  void WriteRecord(Client& client, const Client& other) {
    const auto kind = static_cast<RecordKind>(input_.Below(10));
    std::string body = AsString(pmd::BodyBytes(pmd::Probe{{client.id}, {other.id}}));
    if (kind == RecordKind::kXrcReturn) body = client.lease;
    if (kind == RecordKind::kXrcEvent) body = input_.Bytes(1);
    input_.Damage(body);
    Write(client, {kind, Recent(qps_), AsBytes(body)});
  }

  // The start of a ring holds its positions and its first records.
  void Scribble(Client& client) {
    constexpr size_t kReach = 2048;
    if (client.files.empty()) return;
    const pmd::SharedMemory memory(client.files[input_.Among({0, 1})]);
    std::string bytes = AsString({memory.data(), kReach});
    input_.Damage(bytes);
    std::copy_n(bytes.begin(), std::min(bytes.size(), kReach), memory.data());
  }

  void ReadDownlink(Client& client) {
    if (!client.downlink.valid() || !client.downlink.Refresh()) return;
    for (; const std::optional<pmd::Record> record = client.downlink.Peek();
         client.downlink.Pop()) {
      const std::string bytes = AsString(record->bytes);
      if (record->kind == RecordKind::kXrcLend) client.lease = bytes;
      delivered_ |= record->kind == RecordKind::kFrame;
    }
    client.downlink.Release();
  }

  FuzzedEngine& engine_;
  Input& input_;
  std::array<Client, 2> clients_;
  std::vector<uint32_t> qps_, domains_, srqs_;
  pmd::Descriptor domain_file_ = pmd::SharedMemory::CreateFile("domain", 1);
  bool delivered_ = false;
};

// The settings travel as text in the launch, and in the replies to commands and processes.
bool FuzzSettings(const std::string& text) {
  const std::optional<pmd::Settings> settings = pmd::DeserializeSettings(text);
  if (!settings) return false;
  const std::string serialized = Serialize(*settings);
  const std::optional<pmd::Settings> again = pmd::DeserializeSettings(serialized);
  Require(again && Serialize(*again) == serialized, "settings changed as they were sent again");
  return CheckCombination(*settings).empty();
}

constexpr int kSettingsText = 7;

}  // namespace

bool FuzzControl(Input input) {
  if (input.Below(kSettingsText + 1) == kSettingsText) return FuzzSettings(input.Rest());
  static FuzzedEngine& engine = *new FuzzedEngine;
  return Clients(engine, input).Run();
}

Seeds ControlSeeds() {
  constexpr int kSendOnly = 0x04;
  constexpr int kAck = 0x11;
  constexpr int kXrc = 0xA0;
  const std::string start = Choices({0, 2 * kAttach, 0, 0, 2 * kAttach + 1, 0, 0});
  const std::string qps = start + Choices({2 * kAllocateQp, 0, 2 * kAllocateQp + 1, 0});
  const std::string frame = Choices({2 * kSendFrame, 1, 0, kSendOnly, 0, 0, 0, 0, 0});
  const std::string target = start + Choices({2 * kOpenTarget, 0, 0, 0, 0, 0}) +
                             Choices({2 * kModifyTarget, 0, 1, 0, 2 * kModifyTarget, 0, 2, 0});
  const std::string request = Choices({2 * kWireFrame, 0, kXrc | kSendOnly, 0, 0, 0, 0});
  const std::string give_back =
      Choices({2 * kWriteRecord, static_cast<int>(RecordKind::kXrcReturn), 0, 0, 0});
  Seeds seeds = {qps + frame, qps + Choices({2 * kOpenLink, 0}) + frame,
                 qps + frame + Choices({2 * kScribble, 0, 1, 0, 0, 0, 128}),
                 target + request + give_back + request};
  const auto set = [](const std::string& fault) {
    return Choices({2 * kChangeFaults, 1, static_cast<int>(fault.size())}) + fault + Choices({0});
  };
  for (const char* fault : {"duplicate,ecn,rnr", "rate=1G,mark=0", "corrupt", "qp-error", "fatal",
                            "qp-error,op=send", "link-down"}) {
    seeds.push_back(qps + frame + set(fault) + frame + frame);
  }
  // A direct link moves to the engine.
  seeds.push_back(qps + Choices({2 * kOpenLink, 0}) + set("ecn") +
                  Choices({2 * kVerbsRequest + 1, 9, 0, 0}) + frame);
  // A QP acknowledges and closes, and the engine answers for it.
  seeds.push_back(qps + Choices({2 * kSendFrame + 1, 0, 0, kAck, 1, 0, 0, 0, 0}) +
                  Choices({2 * kVerbsRequest + 1, 0, 0, 0}) + frame);
  // The borrower of a target answers, and then reports an error.
  seeds.push_back(target + request + Choices({2 * kSendFrame, 0, 1, kXrc | kAck, 0, 0, 0, 0, 0}) +
                  Choices({2 * kWriteRecord, static_cast<int>(RecordKind::kXrcEvent), 1, 0, 0, 0}));
  // A request names no SRQ, so the engine refuses it.
  seeds.push_back(target + request + Choices({2 * kWireFrame, 0, kXrc | kSendOnly, 0, 0, 4, 0}) +
                  give_back);
  pmd::Settings settings{
      .dpdk = "net_null", .ips = {"192.0.2.1/24"}, .mtu = 1500, .faults = {"loss=1%"}};
  settings.nic.max_mtu = 1024;
  seeds.push_back(Choices({kSettingsText}) + Serialize(settings));
  return seeds;
}

}  // namespace uroce::fuzz

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <pcap/pcap.h>
#include <poll.h>

#include <deque>
#include <thread>

#include "absl/strings/str_cat.h"
#include "pmd/ipc/os/frame_stream.h"
#include "roce/wire/batch.h"
#include "roce/wire/frame_builder.h"
#include "tools/conform/protocol_text.h"
#include "tools/conform/socket_address.h"
#include "tools/conform/target.h"

namespace uroce::conform {
namespace {

using absl::StrCat;
using absl::UnavailableError;
using namespace std::chrono_literals;

constexpr roce::Duration kProbeInterval = 200ms;
constexpr roce::Duration kTimeForVerbs = 1s;
constexpr int kSnapLength = roce::kEthernetBytes + roce::kMaxBatchBytes;
constexpr int kBufferedFrames = 512;

// Returns nothing for a loopback address.
std::string InterfaceWith(const roce::Gid& address) {
  std::string name;
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return name;
  for (const ifaddrs* entry = all; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr != nullptr && GidOf(entry->ifa_addr) == address.bytes &&
        (entry->ifa_flags & IFF_LOOPBACK) == 0) {
      name = entry->ifa_name;
    }
  }
  freeifaddrs(all);
  return name.substr(0, name.find(':'));  // An IPv4 alias is labelled NAME:N.
}

class WireTarget : public Target {
 public:
  WireTarget(WireOptions options, roce::Duration patience)
      : options_(std::move(options)), patience_(patience) {}

  absl::Status Start() {
    if (absl::Status status = Connect(); !status.ok()) return status;
    if (absl::Status status = OpenInterface(); !status.ok()) return status;
    if (absl::Status status = OpenProbe(); !status.ok()) return status;
    unsettled_ = true;
    Settle();
    return health_;
  }

  roce::Envelope envelope() const override { return envelope_; }
  absl::Status health() const override { return health_; }
  uint32_t NewPeerQp() override {
    arrived_.clear();
    return ++peer_qp_;
  }

  Reply Call(const Request& request, roce::MutableBytes data) override {
    Settle();
    if (!health_.ok()) return {};
    control_->AddText(TextOf(request, data));
    const auto message = control_->Await(Now() + patience_ + kTimeForVerbs);
    std::string problem = "it " + (control_->problem().empty() ? "is silent" : control_->problem());
    if (message) {
      Reply reply = ParseReply(request.command, message->bytes, data);
      if (reply.error != EPROTO) return reply;
      problem = reply.reason;
    }
    health_ = UnavailableError(StrCat("lost the agent at ", Where(), ": ", problem,
                                      ". Is it this version's uroce-conform-agent, and running?"));
    return {};
  }

  void Inject(roce::Bytes frame) override {
    unsettled_ = true;
    if (health_.ok() && pcap_inject(pcap_.get(), frame.data(), frame.size()) < 0) {
      health_ = InterfaceError("send on");
    }
  }

  // An empty write to the probe QP queues behind the injected frames, so its ACK shows that the
  // NIC has come that far, however slow its host is.
  void Settle() override {
    if (!unsettled_) return;
    const roce::Headers write{.opcode = MakeOpcode(roce::Service::kRc, roce::Operation::kWriteOnly),
                              .ack_request = true,
                              .destination_qp = probe_.qp,
                              .psn = probe_psn_,
                              .address = probe_.address,
                              .rkey = probe_.rkeys[kAll]};
    for (const roce::Time end = Now() + patience_; health_.ok() && write.psn == probe_psn_;) {
      if (Now() >= end) {
        health_ = UnavailableError(StrCat(
            "the NIC at ", options_.agent, " acknowledges no RoCE packet sent on ",
            options_.interface, ": is UDP port 4791 filtered, or taken by a RoCE device here?"));
      }
      Inject(BuildFrame(envelope_, write, {}));
      const roce::Time again = Now() + kProbeInterval;
      while (write.psn == probe_psn_ && TakeFrame(again) && Now() < again) continue;
    }
    unsettled_ = false;
  }

  std::optional<Arrival> Receive(roce::Time deadline) override {
    while (arrived_.empty() && TakeFrame(deadline) && Now() < deadline + kProbeInterval) continue;
    if (arrived_.empty()) return std::nullopt;
    Arrival arrival = std::move(arrived_.front());
    arrived_.pop_front();
    return arrival;
  }

  roce::Time Now() override { return std::chrono::steady_clock::now(); }
  void Sleep(roce::Duration duration) override {
    if (health_.ok()) std::this_thread::sleep_for(duration);
  }

 private:
  std::string Where() const { return StrCat(options_.agent, " port ", options_.port); }

  absl::Status InterfaceError(const char* action) const {
    return UnavailableError(
        StrCat("cannot ", action, " ", options_.interface, ": ", pcap_geterr(pcap_.get())));
  }

  absl::Status Connect() {
    std::optional<SocketAddress> agent = SocketAddress::Parse(options_.agent, options_.port);
    if (!agent) {
      return absl::InvalidArgumentError(
          StrCat("--agent takes the NIC's IPv4 or IPv6 address, not '", options_.agent, "'"));
    }
    const int fd =
        control_.emplace(pmd::Descriptor(socket(agent->family(), SOCK_STREAM | SOCK_CLOEXEC, 0)))
            .fd();
    LimitWaits(fd, static_cast<int>(std::chrono::ceil<std::chrono::seconds>(patience_).count()));
    SocketAddress self;
    if (connect(fd, agent->get(), agent->size) != 0 ||
        getsockname(fd, self.get(), &self.size) != 0) {
      return UnavailableError(StrCat("cannot reach an agent at ", Where(), ": ",
                                     std::strerror(errno == EINPROGRESS ? ETIMEDOUT : errno),
                                     ". Start `uroce-conform-agent ADDRESS` on the NIC's host"));
    }
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    envelope_ = {
        .source = {GidOf(self.get())}, .destination = {GidOf(agent->get())}, .source_port = 0xC000};
    if (options_.interface.empty()) options_.interface = InterfaceWith(envelope_.source);
    if (envelope_.source == envelope_.destination || options_.interface.empty()) {
      return UnavailableError(
          "the agent is on this host: it must be across an Ethernet link, such as a veth pair");
    }
    // Keeps the kernel from answering with ICMP. Whoever else has the port does the same.
    sink_ = pmd::Descriptor(socket(self.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    self.SetPort(roce::kRocePort);
    static_cast<void>(bind(sink_.get(), self.get(), self.size));
    return absl::OkStatus();
  }

  absl::Status OpenInterface() {
    char error[PCAP_ERRBUF_SIZE] = "";
    pcap_.reset(pcap_create(options_.interface.c_str(), error));
    if (pcap_ == nullptr) return UnavailableError(error);
    pcap_set_snaplen(pcap_.get(), kSnapLength);
    pcap_set_buffer_size(pcap_.get(), kBufferedFrames * kSnapLength);
    pcap_set_immediate_mode(pcap_.get(), 1);
    const int result = pcap_activate(pcap_.get());
    if (result < 0) {
      return UnavailableError(
          StrCat("cannot open ", options_.interface, ": ", pcap_statustostr(result),
                 result == PCAP_ERROR_PERM_DENIED ? ". Raw frames need root or CAP_NET_RAW" : ""));
    }
    if (pcap_datalink(pcap_.get()) != DLT_EN10MB) {
      return UnavailableError(StrCat(options_.interface, " is not an Ethernet interface"));
    }
    if (pcap_setnonblock(pcap_.get(), 1, error) != 0) return UnavailableError(error);
    return Filter(StrCat("tcp src port ", options_.port));
  }

  // Lets only such frames from the NIC's address through.
  absl::Status Filter(const std::string& kind) {
    const roce::Gid& nic = envelope_.destination;
    char host[INET6_ADDRSTRLEN];
    inet_ntop(nic.IsIpv4() ? AF_INET : AF_INET6, &nic.bytes[nic.IsIpv4() ? 12 : 0], host,
              sizeof host);
    bpf_program program{};
    const bool set =
        pcap_compile(pcap_.get(), &program, StrCat("src host ", host, " and ", kind).c_str(), 1,
                     PCAP_NETMASK_UNKNOWN) == 0 &&
        pcap_setfilter(pcap_.get(), &program) == 0;
    pcap_freecode(&program);
    return set ? absl::OkStatus() : InterfaceError("filter");
  }

  // The frame that brings the agent's reply also shows both MAC addresses, through a router too.
  absl::Status OpenProbe() {
    const QpSetup setup{.peer_qp = kProbePeerQp, .receive_psn = probe_psn_.value()};
    const Reply reply = Call({.command = Command::kOpenProbe, .setup = setup}, {});
    if (!health_.ok()) return health_;
    if (reply.error != 0) {
      return UnavailableError("the agent cannot make an RC QP: " + reply.reason);
    }
    probe_ = reply.opened;
    const roce::Bytes frame = NextFrame(Now() + kProbeInterval);
    if (frame.size() < roce::kEthernetBytes) {
      return UnavailableError(StrCat("the agent's packets do not arrive on ", options_.interface,
                                     ": name the interface that leads to it with --iface"));
    }
    envelope_.source_mac = roce::LoadRaw<roce::Mac>(frame.data());
    envelope_.destination_mac = roce::LoadRaw<roce::Mac>(&frame[6]);
    return Filter(StrCat("udp dst port ", roce::kRocePort));
  }

  // Empty if none comes in time. It is valid until the next call.
  roce::Bytes NextFrame(roce::Time deadline) {
    while (health_.ok()) {
      // The time comes first, so that being descheduled here cannot hide a frame.
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Now());
      pcap_pkthdr* header = nullptr;
      const u_char* data = nullptr;
      const int result = pcap_next_ex(pcap_.get(), &header, &data);
      if (result == 1) return {data, header->caplen};
      if (result < 0) health_ = InterfaceError("receive on");
      if (left <= 0ms) break;
      pollfd waiter{.fd = pcap_get_selectable_fd(pcap_.get()), .events = POLLIN};
      poll(&waiter, 1, static_cast<int>(left.count()));
    }
    return {};
  }

  // Sorts one frame, or the batch that veth passes whole. Returns false if none comes in time.
  bool TakeFrame(roce::Time deadline) {
    const roce::Bytes frame = NextFrame(deadline);
    if (frame.empty()) return false;
    std::vector<uint8_t> copy(frame.begin(), frame.end());
    std::optional<roce::Batch> batch = roce::Batch::In(copy, roce::kEthernetBytes);
    if (batch && batch->FindPacketBytes()) {
      while (!batch->empty()) Sort(batch->Take().bytes);
    } else {
      Sort(frame);
    }
    return true;
  }

  void Sort(roce::Bytes frame) {
    roce::Packet packet;
    const bool parsed = ParseFrame(frame, packet) == roce::ParseResult::kOk;
    const uint32_t qp = parsed ? packet.destination_qp : 0;
    if (qp == kProbePeerQp) {
      if (packet.psn == probe_psn_) probe_psn_ = probe_psn_ + 1;
    } else if ((qp < kProbePeerQp || qp >= peer_qp_) && arrived_.size() < kMaxFrames) {
      arrived_.push_back({{frame.begin(), frame.end()}, Now()});
    }
  }

  WireOptions options_;
  roce::Duration patience_;
  absl::Status health_;
  std::optional<pmd::FrameStream> control_;
  pmd::Descriptor sink_;
  std::unique_ptr<pcap_t, void (*)(pcap_t*)> pcap_{nullptr, pcap_close};
  roce::Envelope envelope_;
  Opened probe_;
  roce::Psn probe_psn_;
  bool unsettled_ = false;
  uint32_t peer_qp_ = kProbePeerQp;
  std::deque<Arrival> arrived_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> ConnectWireTarget(const WireOptions& options,
                                                          roce::Duration patience) {
  auto target = std::make_unique<WireTarget>(options, patience);
  if (absl::Status status = target->Start(); !status.ok()) return status;
  return target;
}

}  // namespace uroce::conform

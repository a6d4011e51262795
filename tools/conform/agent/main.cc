// The verbs side of `uroce conform --agent`. It needs nothing but libibverbs and librdmacm.

#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <string_view>

#include "pmd/ipc/os/frame_stream.h"
#include "tools/conform/agent/bench.h"
#include "tools/conform/protocol_text.h"
#include "tools/conform/socket_address.h"

namespace uroce::conform {
namespace {

constexpr int kSecondsForClient = 600;
constexpr std::chrono::seconds kTimeForRequest(300);
constexpr char kUsage[] =
    "Usage: uroce-conform-agent ADDRESS [PORT]\n"
    "Lends the RoCE v2 NIC that has this IP address to one `uroce conform --agent ADDRESS`,\n"
    "and exits. It listens on that address alone, at TCP port 18791 unless PORT is given.\n";

int Fail(const std::string& message, int error = 0) {
  std::fprintf(stderr, "uroce-conform-agent: %s%s%s\n", message.c_str(), error != 0 ? ": " : "",
               error != 0 ? std::strerror(error) : "");
  return 2;
}

std::optional<Port> FindGid(ibv_context* context, const GidBytes& gid) {
  ibv_device_attr device{};
  ibv_query_device(context, &device);
  for (int number = 1; number <= device.phys_port_cnt; ++number) {
    const auto port_number = static_cast<uint8_t>(number);
    ibv_port_attr port{};
    ibv_query_port(context, port_number, &port);
    for (int index = 0; index < port.gid_tbl_len && index <= UINT8_MAX; ++index) {
      ibv_gid_entry entry{};
      if (ibv_query_gid_ex(context, port_number, index, &entry, 0) == 0 &&
          entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
          std::memcmp(entry.gid.raw, gid.data(), gid.size()) == 0) {
        return Port{context,
                    {.grh = {.sgid_index = static_cast<uint8_t>(index), .hop_limit = 64},
                     .is_global = 1,
                     .port_num = port_number}};
      }
    }
  }
  return std::nullopt;
}

std::optional<Port> FindPort(const GidBytes& gid) {
  std::optional<Port> port;
  int count = 0;
  ibv_device** devices = ibv_get_device_list(&count);
  for (int i = 0; devices != nullptr && i < count && !port; ++i) {
    ibv_context* context = ibv_open_device(devices[i]);
    if (context == nullptr) continue;
    port = FindGid(context, gid);
    if (!port) ibv_close_device(context);
  }
  if (devices != nullptr) ibv_free_device_list(devices);
  return port;
}

class Session {
 public:
  Session(int socket, const Port& port) : stream_(pmd::Descriptor(socket)), port_(port) {}

  // Returns the exit status.
  int Serve() {
    while (const auto message = stream_.Await(std::chrono::steady_clock::now() + kTimeForRequest)) {
      std::vector<uint8_t> data;
      const std::optional<Request> request = ParseRequest(message->bytes, data);
      if (!request) return Fail("the client is not this version's `uroce conform`");
      const Reply reply = CallVerbs(*request, data);
      stream_.AddText(TextOf(request->command, reply, data));
    }
    if (stream_.hung_up()) return 0;
    return Fail("the client " + (stream_.problem().empty() ? "is silent" : stream_.problem()));
  }

 private:
  Reply Open(std::unique_ptr<Bench>& bench, const QpSetup& setup) {
    bench = std::make_unique<Bench>(port_);
    Reply reply = bench->Open(setup);
    if (reply.error != 0) bench.reset();
    return reply;
  }

  Reply CallVerbs(const Request& request, std::span<uint8_t> data) {
    if (request.command == Command::kOpenProbe) return Open(probe_, request.setup);
    if (request.command == Command::kOpen) return Open(bench_, request.setup);
    if (bench_ == nullptr) return Refusal(EINVAL, "no case is open");
    switch (request.command) {
      case Command::kModify:
        if (request.value > IBV_QPS_ERR) return Refusal(EINVAL, "no such state");
        return bench_->Modify(static_cast<ibv_qp_state>(request.value));
      case Command::kPostSend:
        return bench_->PostSend(request.work);
      case Command::kPostReceive:
        return bench_->PostReceive(request.work);
      case Command::kFill:
        std::ranges::copy(data, bench_->buffer() + request.work.offset);
        return {};
      case Command::kRead:
        std::copy_n(bench_->buffer() + request.work.offset, data.size(), data.begin());
        return {};
      case Command::kArm:
        return bench_->Arm(request.value);
      case Command::kManage:
        return bench_->Manage(request.value, static_cast<uint16_t>(request.port));
      case Command::kPollCompletion:
        return bench_->PollCompletion();
      case Command::kPollEvent:
        return bench_->PollEvent();
      case Command::kQueryState:
        return bench_->QueryState();
      default:
        return Refusal(EINVAL, "no such command");
    }
  }

  pmd::FrameStream stream_;
  Port port_;
  std::unique_ptr<Bench> probe_;
  std::unique_ptr<Bench> bench_;
};

// Its QPs lead only to the client's own address.
int ServeOneClient(SocketAddress address, const std::string& where, Port port) {
  const int on = 1;
  const int listener = socket(address.family(), SOCK_STREAM, 0);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(listener, address.get(), address.size) != 0 || listen(listener, 1) != 0) {
    const int error = errno;
    return Fail("cannot listen on " + where, error);
  }
  std::printf("%s: listening on %s\n", ibv_get_device_name(port.context->device), where.c_str());
  std::fflush(stdout);
  LimitWaits(listener, kSecondsForClient);
  SocketAddress peer;
  const auto client =
      static_cast<int>(TEMP_FAILURE_RETRY(accept(listener, peer.get(), &peer.size)));
  if (client < 0) return Fail("no client came", errno == EAGAIN ? ETIMEDOUT : errno);
  close(listener);
  setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  std::memcpy(port.path.grh.dgid.raw, GidOf(peer.get()).data(), sizeof(GidBytes));
  port.own = address;
  port.runner = peer;
  return Session(client, port).Serve();
}

int Main(const std::vector<std::string>& words) {
  if (words.empty() || words.size() > 2 || words[0].starts_with('-')) {
    const bool asked = words.size() == 1 && (words[0] == "--help" || words[0] == "-h");
    std::fputs(kUsage, asked ? stdout : stderr);
    return asked ? 0 : 2;
  }
  uint16_t tcp_port = kDefaultPort;
  if (words.size() == 2) {
    const char* end = words[1].data() + words[1].size();
    const std::from_chars_result result = std::from_chars(words[1].data(), end, tcp_port);
    if (result.ec != std::errc() || result.ptr != end || tcp_port == 0) {
      return Fail("the port must be from 1 to 65535, not '" + words[1] + "'");
    }
  }
  std::optional<SocketAddress> address = SocketAddress::Parse(words[0], tcp_port);
  if (!address) return Fail("'" + words[0] + "' is not an IPv4 or IPv6 address");
  const std::optional<Port> port = FindPort(GidOf(address->get()));
  if (!port) {
    return Fail("no RDMA device has " + words[0] + " as a RoCE v2 GID: see `ibv_devinfo -v`");
  }
  // An event that poll() has shown may still vanish with its QP.
  fcntl(port->context->async_fd, F_SETFL, fcntl(port->context->async_fd, F_GETFL) | O_NONBLOCK);
  const int status =
      ServeOneClient(*address, words[0] + " port " + std::to_string(tcp_port), *port);
  ibv_close_device(port->context);
  return status;
}

}  // namespace
}  // namespace uroce::conform

int main(int argc, char** argv) {
  return uroce::conform::Main({argv + (argc > 0 ? 1 : 0), argv + argc});
}

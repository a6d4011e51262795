// Runs responder.v under Verilator, on uroce's frame socket: bench SOCKET [BUG]
// It is also the responder's agent. It takes requests from `uroce conform`, and from a pipe on
// stdin.

#include <poll.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <iostream>
#include <utility>

#include "Vresponder.h"
#include "Vresponder___024root.h"
#include "link.h"

namespace {

constexpr uint64_t kCycleNs = 4;
constexpr uint64_t kCyclesOfStuck = 4096;
constexpr size_t kBeatBytes = 8;
constexpr size_t kRegionBytes = 65536;

class Bench {
 public:
  Bench(const std::string& path, int bug)
      : link_(path, [this](const std::string& request) { return Serve(request); }) {
    rtl_.bug = bug;
    rtl_.tx_tready = 1;
    Serve("open peer_qp=18 rq_psn=0 mtu=256 access=2");  // As fixed.toml says.
  }

  void Run() {
    while (const std::optional<uint64_t> until = link_.Turn(now_)) {
      // The clock stands still for uroce until the responder has taken every frame, or is stuck.
      while (now_ < *until || (!link_.arrived.empty() && waited_ < kCyclesOfStuck)) Cycle();
      pollfd input{.fd = isatty(STDIN_FILENO) ? -1 : STDIN_FILENO, .events = POLLIN};
      std::string request;
      if (poll(&input, 1, 0) == 1 && getline(std::cin, request))
        std::cout << Serve(request) << std::endl;
    }
  }

 private:
  void Cycle() {
    const std::string beat =
        link_.arrived.empty() ? "" : link_.arrived.front().substr(fed_, kBeatBytes);
    rtl_.rx_tvalid = !beat.empty();
    beat.copy(reinterpret_cast<char*>(&rtl_.rx_tdata), kBeatBytes);
    rtl_.rx_tkeep = (1 << beat.size()) - 1;
    rtl_.rx_tlast = !beat.empty() && fed_ + beat.size() == link_.arrived.front().size();
    rtl_.clk = 0;
    rtl_.eval();

    waited_ = rtl_.rx_tvalid && !rtl_.rx_tready ? waited_ + 1 : 0;
    if (rtl_.rx_tvalid && rtl_.rx_tready) {
      fed_ = rtl_.rx_tlast ? 0 : fed_ + kBeatBytes;
      if (rtl_.rx_tlast) link_.arrived.pop_front();
    }
    if (rtl_.tx_tvalid && !rtl_.rst) {
      sent_.append(reinterpret_cast<const char*>(&rtl_.tx_tdata), std::popcount(rtl_.tx_tkeep));
      if (rtl_.tx_tlast) link_.Send(std::exchange(sent_, {}));
    }
    rtl_.clk = 1;
    rtl_.eval();
    now_ += kCycleNs;
  }

  std::string Serve(const std::string& request) {
    uint8_t* memory = &rtl_.rootp->responder__DOT__memory[0];
    if (request.starts_with("open ")) {
      rtl_.peer_qp = NumberOf(request, "peer_qp");
      rtl_.first_psn = NumberOf(request, "rq_psn");
      rtl_.mtu = NumberOf(request, "mtu");
      rtl_.writable = (NumberOf(request, "access") & 2) != 0;
      link_.arrived.clear();
      fed_ = 0;
      rtl_.rst = 1;
      Cycle();
      rtl_.rst = 0;
      sent_.clear();
      std::fill_n(memory, kRegionBytes, 0);
      return "ok qp=17 address=0x10000000 rkey=0x1234";
    }
    const uint64_t offset = NumberOf(request, "offset"), length = NumberOf(request, "length");
    if (request.starts_with("read ") && offset <= kRegionBytes && length <= kRegionBytes - offset) {
      return "ok data=" + HexOf(memory + offset, length);
    }
    if (request == "state") return rtl_.failed ? "ok state=6" : "ok state=3";
    return "unsupported the responder has no `" + request.substr(0, request.find(' ')) + "`";
  }

  Vresponder rtl_;
  Link link_;
  uint64_t now_ = 0;
  size_t fed_ = 0;       // Of the first frame that has arrived.
  uint64_t waited_ = 0;  // Cycles for which a beat has not been taken.
  std::string sent_;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: bench SOCKET [BUG]\n";
    return 2;
  }
  signal(SIGPIPE, SIG_IGN);
  Bench(argv[1], argc > 2 ? atoi(argv[2]) : 0).Run();
}

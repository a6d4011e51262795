// A transfer that survives the loss of a rail.
//
//   failover PORT               receives numbered blocks, and checks every byte
//   failover PORT ADDRESS...    sends them, and takes the next address when a connection fails

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>

namespace {

constexpr uint32_t kBlocks = 400;
constexpr std::chrono::milliseconds kPace(10);

// Its words count up from its number.
using Block = std::array<uint32_t, 16384>;

void Require(bool succeeded, const char* what) {
  if (succeeded) return;
  std::perror(what);
  std::_Exit(1);
}

// Ready to connect to `address`, or to listen if that is null. Null if there is no way there.
rdma_cm_id* OpenEndpoint(const char* address, const char* port) {
  rdma_addrinfo hints = {};
  hints.ai_flags = address == nullptr ? RAI_PASSIVE : 0;
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  if (rdma_getaddrinfo(address, port, &hints, &found) != 0) return nullptr;
  ibv_qp_init_attr queue_pair = {};
  queue_pair.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1};
  rdma_cm_id* id = nullptr;
  if (rdma_create_ep(&id, found, nullptr, &queue_pair) != 0) id = nullptr;
  rdma_freeaddrinfo(found);
  return id;
}

// A block can come twice, if only its acknowledgement was lost with the rail.
void ReceiveOver(rdma_cm_id* connection) {
  static std::array<std::atomic<bool>, kBlocks> seen;
  static std::atomic<uint32_t> count;
  Block block = {};
  ibv_mr* region = rdma_reg_msgs(connection, block.data(), sizeof block);
  Require(region != nullptr, "rdma_reg_msgs");
  const auto post = [&] {
    rdma_post_recv(connection, nullptr, block.data(), sizeof block, region);
  };
  post();
  if (rdma_accept(connection, nullptr) != 0) return;
  for (ibv_wc done = {};
       rdma_get_recv_comp(connection, &done) == 1 && done.status == IBV_WC_SUCCESS; post()) {
    Block expected;
    std::iota(expected.begin(), expected.end(), block[0]);
    if (block[0] >= kBlocks || block != expected) {
      std::puts("a block is damaged");
      std::_Exit(1);
    }
    if (!seen[block[0]].exchange(true) && ++count == kBlocks) {
      std::printf("checked all %u blocks\n", kBlocks);
      std::_Exit(0);
    }
  }
}

// The receiver of a dead connection hears nothing, so each connection has a thread.
[[noreturn]] void Receive(const char* port) {
  rdma_cm_id* listener = OpenEndpoint(nullptr, port);
  Require(listener != nullptr && rdma_listen(listener, 4) == 0, "rdma_listen");
  for (rdma_cm_id* connection = nullptr;; std::thread(ReceiveOver, connection).detach()) {
    Require(rdma_get_request(listener, &connection) == 0, "rdma_get_request");
  }
}

// Returns the first block that has not been acknowledged.
uint32_t SendOver(const char* address, const char* port, uint32_t next) {
  rdma_cm_id* connection = OpenEndpoint(address, port);
  if (connection == nullptr) return next;
  // Eight tries of 67 ms each. The default would take seconds to notice a dead rail.
  uint8_t timeout = 14;
  rdma_set_option(connection, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
  Block block;
  ibv_mr* region = rdma_reg_msgs(connection, block.data(), sizeof block);
  Require(region != nullptr, "rdma_reg_msgs");
  for (const bool connected = rdma_connect(connection, nullptr) == 0; connected && next < kBlocks;
       ++next) {
    std::this_thread::sleep_for(kPace);
    std::iota(block.begin(), block.end(), next);
    ibv_wc done = {};
    if (rdma_post_send(connection, nullptr, block.data(), sizeof block, region,
                       IBV_SEND_SIGNALED) != 0 ||
        rdma_get_send_comp(connection, &done) != 1 || done.status != IBV_WC_SUCCESS) {
      break;
    }
  }
  rdma_dereg_mr(region);
  rdma_destroy_ep(connection);
  return next;
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  if (argc < 2) {
    std::fputs("usage: failover PORT [ADDRESS...]\n", stderr);
    return 2;
  }
  if (argc == 2) Receive(argv[1]);
  uint32_t next = 0;
  for (int i = 2; i < argc && next < kBlocks; ++i) {
    std::printf("sending over %s, from block %u\n", argv[i], next);
    next = SendOver(argv[i], argv[1], next);
  }
  std::printf("sent %u of %u blocks\n", next, kBlocks);
  return next == kBlocks ? 0 : 1;
}

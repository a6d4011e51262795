#include "examples/channels/connection.h"

#include <array>
#include <string>
#include <system_error>

namespace channels {
namespace {

constexpr int kBacklog = 64;

// For the verbs that return their error number.
void CheckVerb(int error, const char* what) {
  if (error != 0) throw std::system_error(error, std::generic_category(), what);
}

Endpoint CreateEndpoint(const char* address, const char* port) {
  const rdma_addrinfo hints = {.ai_flags = address == nullptr ? RAI_PASSIVE : 0,
                               .ai_port_space = RDMA_PS_TCP};
  rdma_addrinfo* found = nullptr;
  if (rdma_getaddrinfo(address, port, &hints, &found) != 0) {
    throw std::runtime_error("cannot resolve the address and port");
  }
  const std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)> owner(found, rdma_freeaddrinfo);
  ibv_qp_init_attr queue_pair = {.cap = {.max_send_wr = Connection::kSendDepth,
                                         .max_recv_wr = Connection::kReceiveDepth,
                                         .max_send_sge = 1,
                                         .max_recv_sge = 1,
                                         .max_inline_data = sizeof(uint64_t)}};
  rdma_cm_id* id = nullptr;
  Check(rdma_create_ep(&id, found, nullptr, &queue_pair) == 0, "rdma_create_ep");
  return {id, rdma_destroy_ep};
}

// Returns how many completions it took from `queue`.
int Poll(ibv_cq* queue, std::span<ibv_wc> completions) {
  const int count = ibv_poll_cq(queue, static_cast<int>(completions.size()), completions.data());
  if (count < 0) throw std::runtime_error("ibv_poll_cq failed");
  for (const ibv_wc& completion : completions.first(count)) {
    if (completion.status == IBV_WC_SUCCESS) continue;
    throw std::runtime_error(std::string("a request failed: ") +
                             ibv_wc_status_str(completion.status));
  }
  return count;
}

ibv_send_wr OneSided(ibv_wr_opcode opcode, Remote remote, unsigned flags = 0) {
  return {.opcode = opcode,
          .send_flags = flags,
          .wr = {.rdma = {remote.address, static_cast<uint32_t>(remote.key)}}};
}

}  // namespace

void Check(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

Buffer::Buffer(ibv_pd* domain, size_t words, int remote_access)
    : words_(words),
      region_(ibv_reg_mr(domain, words_.data(), words * sizeof(uint64_t),
                         IBV_ACCESS_LOCAL_WRITE | remote_access),
              ibv_dereg_mr) {
  Check(region_ != nullptr, "ibv_reg_mr");
}

ibv_sge Buffer::Piece(size_t first, size_t count) const {
  return {.addr = reinterpret_cast<uintptr_t>(&words_[first]),
          .length = static_cast<uint32_t>(count * sizeof(uint64_t)),
          .lkey = region_->lkey};
}

Endpoint Connection::Listen(const char* port) {
  Endpoint listener = CreateEndpoint(nullptr, port);
  Check(rdma_listen(listener.get(), kBacklog) == 0, "rdma_listen");
  return listener;
}

std::unique_ptr<Connection> Connection::Accept(const Endpoint& listener) {
  rdma_cm_id* id = nullptr;
  Check(rdma_get_request(listener.get(), &id) == 0, "rdma_get_request");
  auto connection = std::make_unique<Connection>(Endpoint(id, rdma_destroy_ep));
  Check(rdma_accept(id, nullptr) == 0, "rdma_accept");
  connection->Greet();
  return connection;
}

std::unique_ptr<Connection> Connection::Connect(const char* address, const char* port) {
  auto connection = std::make_unique<Connection>(CreateEndpoint(address, port));
  Check(rdma_connect(connection->endpoint_.get(), nullptr) == 0, "rdma_connect");
  connection->Greet();
  return connection;
}

Connection::Connection(Endpoint endpoint)
    : endpoint_(std::move(endpoint)),
      outgoing_(domain(), kScratchWords),
      incoming_(domain(), kScratchWords) {
  PostReceive(incoming_.Piece(0, kScratchWords));  // For the peer's greeting.
}

// An exchange may come before its receive is posted, and by default the retry takes 655 ms. Each
// end shortens that, and says when it has.
void Connection::Greet() {
  constexpr uint8_t kCodeOf640Microseconds = 12;
  ibv_qp_attr attributes = {.min_rnr_timer = kCodeOf640Microseconds};
  CheckVerb(ibv_modify_qp(endpoint_->qp, &attributes, IBV_QP_MIN_RNR_TIMER), "ibv_modify_qp");
  Send({});
  WaitForReceive();
}

void Connection::Send(ibv_sge from) { Post({.opcode = IBV_WR_SEND}, from); }

void Connection::Write(ibv_sge from, Remote to) { Post(OneSided(IBV_WR_RDMA_WRITE, to), from); }

void Connection::WriteWord(uint64_t value, Remote to) {
  Post(OneSided(IBV_WR_RDMA_WRITE, to, IBV_SEND_INLINE),
       {.addr = reinterpret_cast<uintptr_t>(&value), .length = sizeof value});
}

void Connection::Read(ibv_sge to, Remote from) {
  Post(OneSided(IBV_WR_RDMA_READ, from), to);
  WaitForSends(0);
}

uint64_t Connection::ReadWord(Remote from) {
  Read(incoming_.Piece(0, 1), from);
  return incoming_[0];
}

uint64_t Connection::FetchAndAdd(Remote counter, uint64_t amount) {
  Post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
        .wr = {.atomic = {.remote_addr = counter.address,
                          .compare_add = amount,
                          .rkey = static_cast<uint32_t>(counter.key)}}},
       incoming_.Piece(0, 1));
  WaitForSends(0);
  return incoming_[0];
}

void Connection::PostReceive(ibv_sge to) {
  ibv_recv_wr request = {.sg_list = &to, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  CheckVerb(ibv_post_recv(endpoint_->qp, &request, &refused), "ibv_post_recv");
}

void Connection::WaitForReceive() {
  std::array<ibv_wc, 1> completion;
  WaitUntil([&] { return Poll(endpoint_->recv_cq, completion) == 1; });
}

void Connection::Meet(size_t words) {
  PostReceive(incoming_.Piece(0, kScratchWords));
  Send(outgoing_.Piece(0, words));
  WaitForSends(0);
  WaitForReceive();
}

void Connection::Post(ibv_send_wr request, ibv_sge piece) {
  WaitForSends(kSendDepth - 1);
  request.sg_list = &piece;
  request.num_sge = piece.length == 0 ? 0 : 1;
  request.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  CheckVerb(ibv_post_send(endpoint_->qp, &request, &refused), "ibv_post_send");
  ++unfinished_sends_;
}

void Connection::WaitForSends(uint32_t most_unfinished) {
  if (unfinished_sends_ <= most_unfinished) return;
  std::array<ibv_wc, kSendDepth> completions;
  WaitUntil([&] {
    unfinished_sends_ -= Poll(endpoint_->send_cq, completions);
    return unfinished_sends_ <= most_unfinished;
  });
}

}  // namespace channels

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <deque>

#include "tests/data_checker/endpoint.h"
#include "tests/data_checker/failure.h"
#include "tests/data_checker/modes.h"
#include "tests/data_checker/plan.h"

namespace uroce::tests {
namespace {

constexpr uint32_t kMaxChain = 8;

class MixedRun {
 public:
  MixedRun(const Options& options, const ControlSocket& control)
      : workload_(options.workload),
        control_(control),
        side_(options.is_server() ? kServer : kClient),
        pages_(MemoryNeeded(workload_)),
        endpoint_(options, pages_.bytes()),
        random_(workload_.seed) {}

  void Run() {
    endpoint_.Connect(control_);
    size_t operations = 0;
    for (; operations < workload_.count; ++round_number_) {
      const size_t left = std::min<size_t>(workload_.count - operations, kQueueDepth);
      round_ = PlanRound(workload_, random_.Next(), left);
      RunRound();
      operations += round_.operations[kClient].size();
    }
    std::printf("%zu operations from the client in %u rounds\n", operations, round_number_);
  }

 private:
  using Keys = std::array<uint32_t, 3>;  // Indexed by Key.

  const std::vector<Operation>& mine() const { return round_.operations[side_]; }
  const std::vector<Operation>& theirs() const { return round_.operations[1 - side_]; }
  bool datagram() const { return workload_.transport == IBV_QPT_UD; }

  void RunRound() {
    FillPattern(pages_.bytes(), round_.pattern[side_]);
    Spoil();
    keys_[0] = endpoint_.card().rkey;
    if (workload_.windows) BindWindows();
    // A late receive makes the responder answer with RNR NAKs.
    const bool late = workload_.reliable() && round_number_ % 4 == 3;
    if (!late) PostReceives();
    peer_keys_ = control_.Exchange(keys_);
    PostRequests();
    if (late) PostReceives();
    while (!signalled_.empty() || !receives_.empty()) {
      const ibv_wc completion = endpoint_.Await(control_);
      (completion.opcode & IBV_WC_RECV) != 0 ? OnReceive(completion) : OnRequestDone(completion);
    }
    control_.Barrier();
    Compare({0, static_cast<uint32_t>(pages_.bytes().size())}, "after the round");
  }

  void Spoil() {
    const Operation& last = round_.operations[kClient].back();
    if (workload_.spoil == Spoil::kPayload && side_ == kClient) {
      pages_.bytes()[last.local[0].offset] ^= 1;
    } else if (workload_.spoil == Spoil::kGuard && side_ == kServer) {
      pages_.bytes()[last.remote[0].offset - 1] ^= 1;
    }
  }

  // Binding the type 2 window fails unless the peer's last send has invalidated it.
  void BindWindows() {
    ibv_qp* qp = endpoint_.qp();
    if (type1_ == nullptr) {
      type1_.reset(Check(ibv_alloc_mw(qp->pd, IBV_MW_TYPE_1), "allocate a type 1 window"));
      type2_.reset(Check(ibv_alloc_mw(qp->pd, IBV_MW_TYPE_2), "allocate a type 2 window"));
      keys_[2] = type2_->rkey;
    }
    ibv_mw_bind bind{.send_flags = IBV_SEND_SIGNALED,
                     .bind_info = {endpoint_.mr(), endpoint_.card().address, pages_.bytes().size(),
                                   kRemoteAccess}};
    Check(ibv_bind_mw(qp, type1_.get(), &bind), "bind the type 1 window");
    keys_[1] = type1_->rkey;
    keys_[2] = ibv_inc_rkey(keys_[2]);
    ibv_send_wr request{.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    request.bind_mw = {type2_.get(), keys_[2], bind.bind_info};
    endpoint_.Post(request);
    for (int window = 0; window < 2; ++window) {
      CheckEqual(endpoint_.Await(control_).opcode, IBV_WC_BIND_MW, "a bind's completion opcode");
    }
    // A provider doesn't do this for a posted bind, and Soft-RoCE finds the window by its key.
    type2_->rkey = keys_[2];
  }

  std::vector<ibv_sge> PiecesOf(const std::vector<Extent>& extents) const {
    std::vector<ibv_sge> pieces;
    pieces.reserve(extents.size());
    for (const Extent& extent : extents) {
      pieces.push_back(endpoint_.Piece(extent.offset, extent.length));
    }
    return pieces;
  }

  void PostReceives() {
    for (size_t index = 0; index < theirs().size(); ++index) {
      const Operation& operation = theirs()[index];
      if (!operation.ConsumesReceive()) continue;
      std::vector<ibv_sge> pieces;
      if (operation.IsSend()) pieces = PiecesOf(operation.remote);
      endpoint_.PostReceive(index, pieces);
      receives_.push_back(index);
    }
  }

  void PostRequests() {
    Random random(round_.pattern[side_]);
    for (size_t first = 0; first < mine().size();) {
      const size_t count = std::min<size_t>(random.Between(1, kMaxChain), mine().size() - first);
      PostChain(first, count);
      first += count;
    }
  }

  // Inline data comes from unregistered memory, which is overwritten as soon as the post returns.
  void PostChain(size_t first, size_t count) {
    std::array<std::vector<ibv_sge>, kMaxChain> pieces;
    std::array<ibv_send_wr, kMaxChain> requests{};
    uint8_t* next_inline = inline_data_.data();
    for (size_t i = 0; i < count; ++i) {
      const Operation& operation = mine()[first + i];
      pieces[i] = PiecesOf(operation.local);
      for (ibv_sge& piece : pieces[i]) {
        if ((operation.flags & IBV_SEND_INLINE) == 0) break;
        const auto* source = reinterpret_cast<const uint8_t*>(piece.addr);
        piece = {AddressOf(next_inline), piece.length};
        next_inline = std::copy_n(source, piece.length, next_inline);
      }
      requests[i] = RequestFor(operation, pieces[i]);
      requests[i].wr_id = first + i;
      if (i > 0) requests[i - 1].next = &requests[i];
      if ((operation.flags & IBV_SEND_SIGNALED) != 0) signalled_.push_back(first + i);
    }
    endpoint_.Post(requests[0]);
    inline_data_.fill(0);
  }

  ibv_send_wr RequestFor(const Operation& operation, std::span<ibv_sge> pieces) const {
    Card peer = endpoint_.peer();
    peer.rkey = peer_keys_[static_cast<size_t>(operation.key)];
    const size_t offset = operation.IsSend() ? 0 : operation.remote[0].offset;
    ibv_send_wr request = endpoint_.Request(operation.opcode, pieces, offset, peer);
    request.send_flags = operation.flags;
    request.imm_data = operation.immediate;
    if (operation.opcode == IBV_WR_SEND_WITH_INV) request.invalidate_rkey = peer_keys_[2];
    if (IsAtomic(operation.opcode)) {
      request.wr.atomic.compare_add = operation.compare_add;
      request.wr.atomic.swap = operation.swap;
    }
    return request;
  }

  static size_t TakeInOrder(std::deque<size_t>& pending, const ibv_wc& completion) {
    if (pending.empty()) Fail("work request %" PRIu64 " completed unasked", completion.wr_id);
    CheckEqual(completion.wr_id, pending.front(), "the next work request to complete");
    pending.pop_front();
    return completion.wr_id;
  }

  void OnRequestDone(const ibv_wc& completion) {
    const Operation& operation = mine()[TakeInOrder(signalled_, completion)];
    CheckEqual(completion.opcode, CompletionOpcode(operation.opcode), "a request's opcode");
    CheckEqual(completion.qp_num, endpoint_.card().requester, "a request's qp_num");
    if (!operation.FillsLocalMemory()) return;
    CheckEqual(completion.byte_len, operation.length, "the byte_len of a read or atomic");
    for (const Extent& extent : operation.local) Compare(extent, "when its request completed");
  }

  void OnReceive(const ibv_wc& completion) {
    const Operation& operation = theirs()[TakeInOrder(receives_, completion)];
    const bool invalidates = operation.opcode == IBV_WR_SEND_WITH_INV;
    const unsigned flags = (operation.HasImmediate() ? IBV_WC_WITH_IMM : 0) |
                           (invalidates ? IBV_WC_WITH_INV : 0) | (datagram() ? IBV_WC_GRH : 0);
    // Some devices set the GRH flag on every RoCE receive.
    const unsigned compared = IBV_WC_WITH_IMM | (datagram() ? IBV_WC_GRH : 0) |
                              (workload_.no_invalidate_flag ? 0 : IBV_WC_WITH_INV);
    CheckEqual(completion.wc_flags & compared, flags & compared, "a receive's wc_flags");
    CheckEqual(completion.opcode, operation.IsSend() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
               "a receive's opcode");
    CheckEqual(completion.qp_num, endpoint_.card().responder, "a receive's qp_num");
    CheckEqual(completion.byte_len, operation.length + (datagram() ? kGrhBytes : 0),
               "a receive's byte_len");
    if (operation.HasImmediate()) CheckEqual(completion.imm_data, operation.immediate, "imm_data");
    if (invalidates) CheckEqual(completion.invalidated_rkey, keys_[2], "invalidated_rkey");
    if (datagram()) {
      CheckEqual(completion.src_qp, endpoint_.peer().requester, "a receive's src_qp");
      const size_t header = operation.remote[0].offset;  // Not the seed's to predict.
      std::copy_n(&pages_.bytes()[header], kGrhBytes, &round_.expected[side_][header]);
    }
    for (const Extent& extent : operation.remote) Compare(extent, "when its receive completed");
  }

  void Compare(Extent extent, const char* when) const {
    const Bytes actual = pages_.bytes().subspan(extent.offset, extent.length);
    const uint8_t* expected = &round_.expected[side_][extent.offset];
    if (std::equal(actual.begin(), actual.end(), expected)) return;
    const auto [is, should] = std::mismatch(actual.begin(), actual.end(), expected);
    const size_t offset = extent.offset + (is - actual.begin());
    Fail("wrong byte in %s %s: 0x%02x, not 0x%02x (seed %" PRIu64 ", round %u, offset %zu)",
         Describe(offset).c_str(), when, *is, *should, workload_.seed, round_number_, offset);
  }

  std::string Describe(size_t offset) const {
    for (const int side : {kClient, kServer}) {
      for (size_t index = 0; index < round_.operations[side].size(); ++index) {
        const Operation& operation = round_.operations[side][index];
        for (const Extent& extent : side == side_ ? operation.local : operation.remote) {
          if (offset - extent.offset >= extent.length) continue;
          return std::string(side == kClient ? "the client's" : "the server's") + " operation " +
                 std::to_string(index) + " (opcode " + std::to_string(operation.opcode) + ", " +
                 std::to_string(operation.length) + " bytes)";
        }
      }
    }
    return "a guard";
  }

  const Workload& workload_;
  const ControlSocket& control_;
  const int side_;
  Pages pages_;
  Endpoint endpoint_;
  Owned<ibv_mw> type1_;
  Owned<ibv_mw> type2_;
  Random random_;
  Round round_;
  uint32_t round_number_ = 0;
  Keys keys_{};
  Keys peer_keys_{};
  std::deque<size_t> signalled_;  // Operations whose completions are due, in order.
  std::deque<size_t> receives_;
  std::array<uint8_t, kMaxChain * kMaxInline> inline_data_{};
};

}  // namespace

void RunMixed(const Options& options, const ControlSocket& control) {
  MixedRun(options, control).Run();
}

}  // namespace uroce::tests

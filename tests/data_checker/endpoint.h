#pragma once

#include <span>
#include <vector>

#include "tests/data_checker/control_socket.h"
#include "tests/data_checker/options.h"
#include "tests/verbs/support/connection.h"
#include "tests/verbs/support/owned.h"
#include "tests/verbs/support/pages.h"

namespace uroce::tests {

inline constexpr uint32_t kQueueDepth = 64;
inline constexpr uint32_t kMaxPieces = 4;
inline constexpr uint32_t kMaxInline = 64;

// What a peer needs to reach an endpoint and its memory.
struct Card {
  ibv_gid gid{};
  uint32_t requester = 0;  // QP numbers, which differ only on XRC.
  uint32_t responder = 0;
  uint32_t srq_number = 0;
  uint32_t rkey = 0;
  uint64_t address = 0;
};

// One process's device context, with one connection and one registered range of memory.
class Endpoint {
 public:
  // `xrc_file` names an XRC domain that other processes share.
  Endpoint(const Options& options, Bytes memory, int xrc_file = -1);

  // Swaps cards with the peer, and returns once both sides are ready.
  void Connect(const ControlSocket& control);
  // Replaces this endpoint's XRC target with a reference to another process's.
  void ShareXrcTarget(uint32_t qp_number);

  ibv_sge Piece(size_t offset, size_t length) const;
  // A signalled request on the peer's memory at `remote_offset`, which a send ignores.
  ibv_send_wr Request(ibv_wr_opcode opcode, std::span<ibv_sge> pieces, size_t remote_offset) const {
    return Request(opcode, pieces, remote_offset, peer_);
  }
  ibv_send_wr Request(ibv_wr_opcode opcode, std::span<ibv_sge> pieces, size_t remote_offset,
                      const Card& peer) const;
  void Post(ibv_send_wr request) const;
  void PostReceive(uint64_t id, std::span<ibv_sge> pieces) const;
  // Waits for the next completion of either queue, which must be a success.
  ibv_wc Await(const ControlSocket& control) const;

  const Card& card() const { return card_; }
  const Card& peer() const { return peer_; }
  ibv_qp* qp() const { return qp_.get(); }
  ibv_mr* mr() const { return mr_.get(); }

 private:
  void CreateQueues(int xrc_file);

  const Options& options_;
  Owned<ibv_context> context_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> mr_;
  Owned<ibv_cq> cq_;
  Owned<ibv_xrcd> xrcd_;
  Owned<ibv_srq> srq_;
  Owned<ibv_ah> ah_;
  Owned<ibv_qp> qp_;
  Owned<ibv_qp> xrc_target_;
  Card card_;
  Card peer_;
};

// Ends the process unless `bytes` hold the pattern of `seed`.
void CheckPattern(Bytes bytes, uint64_t seed, const char* what);

}  // namespace uroce::tests

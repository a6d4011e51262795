#pragma once

#include <rdma/rdma_cma.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

// What the channels share: registered memory and a reliable connection. Failures are exceptions.
namespace channels {

using Words = std::span<uint64_t>;

// Throws with errno's text unless `succeeded`.
void Check(bool succeeded, const char* what);

// Reads a word that a peer writes.
inline uint64_t Load(uint64_t& word) {
  return std::atomic_ref(word).load(std::memory_order_acquire);
}

// Spins until `ready` returns true, giving way to other processes, or a peer seems to be gone.
template <typename Predicate>
void WaitUntil(Predicate ready) {
  if (ready()) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  for (unsigned spins = 1; !ready(); ++spins) {
    if (spins % 64 != 0) continue;
    sched_yield();
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("nothing came from the peer for two minutes");
    }
  }
}

// A peer's memory.
struct Remote {
  uint64_t address = 0;
  uint64_t key = 0;

  Remote Word(uint64_t index) const { return {address + index * sizeof(uint64_t), key}; }
};

// Zeroed words that the device may reach.
class Buffer {
 public:
  Buffer(ibv_pd* domain, size_t words, int remote_access = 0);

  uint64_t& operator[](size_t index) { return words_[index]; }
  Words Span(size_t first, size_t count) { return Words(words_).subspan(first, count); }
  ibv_sge Piece(size_t first, size_t count) const;
  Remote remote() const { return {reinterpret_cast<uintptr_t>(words_.data()), region_->rkey}; }

 private:
  std::vector<uint64_t> words_;
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_;
};

using Endpoint = std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)>;

// One RC queue pair. All connections on a device share a protection domain.
class Connection {
 public:
  static constexpr uint32_t kSendDepth = 64;
  static constexpr uint32_t kReceiveDepth = 512;

  static Endpoint Listen(const char* port);
  static std::unique_ptr<Connection> Accept(const Endpoint& listener);
  static std::unique_ptr<Connection> Connect(const char* address, const char* port);

  explicit Connection(Endpoint endpoint);

  ibv_pd* domain() const { return endpoint_->pd; }

  // These return once posted. The local memory is free again after `kSendDepth` later requests.
  void Send(ibv_sge from);
  void Write(ibv_sge from, Remote to);
  void WriteWord(uint64_t value, Remote to);

  // These take a round trip.
  void Read(ibv_sge to, Remote from);
  uint64_t ReadWord(Remote from);
  uint64_t FetchAndAdd(Remote counter, uint64_t amount);

  void PostReceive(ibv_sge to);
  void WaitForReceive();

  // Swaps a small value with the peer. No receive may be posted yet.
  template <typename Value>
  Value Exchange(const Value& mine) {
    static_assert(sizeof mine <= kScratchWords * sizeof(uint64_t));
    std::memcpy(&outgoing_[0], &mine, sizeof mine);
    Meet(kScratchWords);
    Value theirs;
    std::memcpy(static_cast<void*>(&theirs), &incoming_[0], sizeof theirs);
    return theirs;
  }

  // Returns when both ends have called it, and so have stopped using each other's memory.
  void Finish() { Meet(0); }

 private:
  static constexpr size_t kScratchWords = 8;

  void Greet();
  void Meet(size_t words);
  void Post(ibv_send_wr request, ibv_sge piece);
  void WaitForSends(uint32_t most_unfinished);

  Endpoint endpoint_;
  Buffer outgoing_;
  Buffer incoming_;
  uint32_t unfinished_sends_ = 0;
};

}  // namespace channels

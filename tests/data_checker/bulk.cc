#include <csignal>
#include <cstdio>
#include <optional>

#include "tests/data_checker/endpoint.h"
#include "tests/data_checker/failure.h"
#include "tests/data_checker/modes.h"
#include "tests/verbs/support/child.h"

namespace uroce::tests {
namespace {

constexpr size_t kGuardBytes = 4096;
constexpr uint64_t kGuardPattern = 0x6775'6172'64;

// A connected process that is stopped, with more writes queued for it than any ring holds.
class StoppedPeer {
 public:
  explicit StoppedPeer(const Options& options)
      : options_(options),
        controls_(ControlSocket::Pair(options)),
        child_([this] { return RunChild(); }),
        endpoint_(options, pages_.bytes()) {
    FillPattern(pages_.bytes(), options.workload.seed);
    endpoint_.Connect(controls_.first);
    child_.Stop();
    for (size_t offset = 0; offset < pages_.bytes().size(); offset += kWriteBytes) {
      ibv_sge piece = endpoint_.Piece(offset, kWriteBytes);
      endpoint_.Post(endpoint_.Request(IBV_WR_RDMA_WRITE, {&piece, 1}, offset));
    }
  }

  void ResumeAndCheck() {
    child_.Signal(SIGCONT);
    for (uint32_t write = 0; write < kQueueDepth; ++write) endpoint_.Await(controls_.first);
    controls_.first.Barrier();
    CheckEqual(child_.Wait(), 0, "the stopped process's exit status");
  }

 private:
  static constexpr size_t kWriteBytes = 256 * 1024;

  int RunChild() const {
    Endpoint endpoint(options_, pages_.bytes());
    endpoint.Connect(controls_.second);
    controls_.second.Barrier();
    CheckPattern(pages_.bytes(), options_.workload.seed, "the stopped process's memory");
    return 0;
  }

  const Options& options_;
  Pages pages_{kQueueDepth * kWriteBytes};
  std::pair<ControlSocket, ControlSocket> controls_;
  Child child_;
  Endpoint endpoint_;
};

// Memory is a guard, the destination, a guard and the source. A side lacks what it doesn't use.
class BulkRun {
 public:
  BulkRun(const Options& options, const ControlSocket& control)
      : workload_(options.workload),
        control_(control),
        server_(options.is_server()),
        pages_(SourceOffset(server_) + (HasSource(server_) ? workload_.size : 0)),
        endpoint_(options, pages_.bytes()) {
    endpoint_.Connect(control);
  }

  void Move(uint64_t message) {
    const Bytes memory = pages_.bytes();
    const Bytes front_guard = memory.first(kGuardBytes);
    const Bytes back_guard = memory.subspan(SourceOffset(server_) - kGuardBytes, kGuardBytes);
    FillPattern(front_guard, kGuardPattern);
    FillPattern(back_guard, kGuardPattern);
    FillPattern(memory.subspan(SourceOffset(server_)), PatternOf(message, server_));

    ibv_sge destination = endpoint_.Piece(kGuardBytes, workload_.size);
    ibv_sge source = endpoint_.Piece(SourceOffset(server_), workload_.size);
    const bool receives = workload_.operation == IBV_WR_SEND && HasDestination(server_);
    if (receives) endpoint_.PostReceive(message, {&destination, 1});
    control_.Barrier();
    if (Requests(server_)) {
      endpoint_.Post(
          reading() ? endpoint_.Request(IBV_WR_RDMA_READ, {&destination, 1}, SourceOffset(!server_))
                    : endpoint_.Request(workload_.operation, {&source, 1}, kGuardBytes));
    }
    for (int due = Requests(server_) + receives; due > 0; --due) {
      const ibv_wc completion = endpoint_.Await(control_);
      if (completion.opcode == IBV_WC_RECV || completion.opcode == IBV_WC_RDMA_READ) {
        CheckEqual(completion.byte_len, workload_.size, "byte_len");
      }
    }
    control_.Barrier();

    CheckPattern(front_guard, kGuardPattern, "the guard before the message");
    CheckPattern(back_guard, kGuardPattern, "the guard after the message");
    if (HasDestination(server_)) {
      CheckPattern(memory.subspan(kGuardBytes, workload_.size), PatternOf(message, !server_),
                   "the message");
    }
  }

 private:
  bool reading() const { return workload_.operation == IBV_WR_RDMA_READ; }
  bool Requests(bool server) const { return workload_.both_ways || !server; }
  bool HasSource(bool server) const { return workload_.both_ways || server == reading(); }
  bool HasDestination(bool server) const { return HasSource(!server); }
  size_t SourceOffset(bool server) const {
    return 2 * kGuardBytes + (HasDestination(server) ? workload_.size : 0);
  }
  uint64_t PatternOf(uint64_t message, bool server) const {
    return workload_.seed + 2 * message + server;
  }

  const Workload& workload_;
  const ControlSocket& control_;
  const bool server_;
  Pages pages_;
  Endpoint endpoint_;
};

}  // namespace

void RunBulk(const Options& options, const ControlSocket& control) {
  std::optional<StoppedPeer> stopped;
  if (options.workload.stopped_peer) stopped.emplace(options);
  BulkRun run(options, control);
  for (uint32_t message = 0; message < options.workload.count; ++message) run.Move(message);
  if (stopped) stopped->ResumeAndCheck();
  std::printf("%u messages of %u bytes\n", options.workload.count, options.workload.size);
}

}  // namespace uroce::tests

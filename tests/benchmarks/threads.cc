// Measures writes from threads that each have a QP and a CQ of their own, which perftest cannot do.
// Usage: uroce_threads THREADS DEVICES BYTES poll|events peer|self
// With `peer` the writes go to another process. With `self` each QP is connected to itself.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <deque>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/benchmarks/need.h"
#include "tests/verbs/support/child.h"
#include "tests/verbs/support/connection.h"
#include "tests/verbs/support/owned.h"
#include "tests/verbs/support/pages.h"

namespace uroce::tests {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxThreads = 64;
constexpr int kDepth = 128;
constexpr int kWritesPerCompletion = 32;
constexpr uint64_t kSeed = 1;

struct Options {
  size_t threads;
  size_t devices;
  uint32_t bytes;
  bool events;
  bool self;
};

// Where one QP takes writes.
struct Card {
  Destination destination;
  uint64_t address;
  uint32_t rkey;
};

// What one process shows the other.
struct Board {
  std::atomic<int> stage;
  std::array<Card, kMaxThreads> cards;

  void Meet(const Board& other) {
    for (const int reached = ++stage; other.stage < reached;) usleep(10'000);
  }
};

// Closing the device destroys all but the memory.
class alignas(128) Writer {
 public:
  Writer(ibv_pd* pd, const Options& options) : options_(options) {
    FillPattern(source(), kSeed);
    region_ = Need(ibv_reg_mr(pd, memory_.bytes().data(), memory_.bytes().size(), kFullAccess),
                   "ibv_reg_mr");
    if (options.events) channel_ = Need(ibv_create_comp_channel(pd->context), "a channel");
    cq_ = Need(ibv_create_cq(pd->context, kDepth, nullptr, channel_, 0), "ibv_create_cq");
    ibv_qp_init_attr attributes{
        .send_cq = cq_, .recv_cq = cq_, .cap = {kDepth, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    qp_ = Need(ibv_create_qp(pd, &attributes), "ibv_create_qp");
  }

  Card card() const {
    Card card{{.qp_number = qp_->qp_num}, AddressOf(sink().data()), region_->rkey};
    Need(ibv_query_gid(qp_->context, kPort, 0, &card.destination.gid) == 0, "ibv_query_gid");
    return card;
  }
  void Connect(const Card& peer) {
    peer_ = peer;
    Need(BringUp(qp_, peer.destination, {.mtu = IBV_MTU_4096}) == 0, "ibv_modify_qp");
  }

  void Write(const std::stop_token& stop) {
    ibv_sge list{AddressOf(source().data()), options_.bytes, region_->lkey};
    ibv_send_wr request{.sg_list = &list, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
    SetRemote(request, peer_.address, peer_.rkey);
    uint64_t posted = 0;
    uint64_t done = 0;
    do {
      for (ibv_send_wr* bad = nullptr; posted - done < kDepth && !stop.stop_requested();) {
        for (int index = 1; index <= kWritesPerCompletion; ++index, ++posted) {
          request.send_flags = index == kWritesPerCompletion ? IBV_SEND_SIGNALED : 0;
          Need(ibv_post_send(qp_, &request, &bad) == 0, "ibv_post_send");
        }
      }
      if (posted > done) AwaitCompletion();
      written_.store(done = std::min(done + kWritesPerCompletion, posted),
                     std::memory_order_relaxed);
    } while (done < posted || !stop.stop_requested());
  }

  uint64_t written() const { return written_.load(std::memory_order_relaxed); }
  bool HoldsWhatWasWritten() const { return !FindPatternMismatch(sink(), kSeed); }

 private:
  Bytes source() const { return memory_.bytes().first(options_.bytes); }
  Bytes sink() const { return memory_.bytes().last(options_.bytes); }

  bool Poll() {
    ibv_wc completion;
    return ibv_poll_cq(cq_, 1, &completion) == 1 &&
           Need(completion.status == IBV_WC_SUCCESS, "a write");
  }
  void AwaitCompletion() {
    while (!Poll()) {
      if (channel_ == nullptr) continue;
      if (!std::exchange(armed_, true)) {
        Need(ibv_req_notify_cq(cq_, 0) == 0, "ibv_req_notify_cq");
        continue;
      }
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      Need(ibv_get_cq_event(channel_, &cq, &context) == 0, "ibv_get_cq_event");
      ibv_ack_cq_events(cq, 1);
      armed_ = false;
    }
  }

  const Options options_;
  const Pages memory_{2 * size_t{options_.bytes}};
  ibv_mr* region_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* cq_ = nullptr;
  ibv_qp* qp_ = nullptr;
  Card peer_{};
  bool armed_ = false;
  std::atomic<uint64_t> written_ = 0;
};

class End {
 public:
  End(const Options& options, Board& own, const Board& other) {
    std::vector<ibv_pd*> domains;
    for (size_t device = 0; device < options.devices; ++device) {
      contexts_.emplace_back(Need(OpenDevice("uroce" + std::to_string(device)), "a device"));
      domains.push_back(Need(ibv_alloc_pd(contexts_.back().get()), "ibv_alloc_pd"));
    }
    for (size_t index = 0; index < options.threads; ++index) {
      own.cards[index] = writers_.emplace_back(domains[index % domains.size()], options).card();
    }
    own.Meet(other);
    for (size_t index = 0; index < options.threads; ++index) {
      writers_[index].Connect(other.cards[index]);
    }
    own.Meet(other);
  }

  // Returns messages a second, from a time in which all threads run.
  double Write() {
    std::vector<std::jthread> threads;
    for (Writer& writer : writers_) {
      threads.emplace_back([&writer](const std::stop_token& stop) { writer.Write(stop); });
    }
    std::this_thread::sleep_for(200ms);
    const auto start = std::chrono::steady_clock::now();
    const uint64_t before = Written();
    std::this_thread::sleep_for(800ms);
    const uint64_t written = Written() - before;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    for (std::jthread& thread : threads) thread.request_stop();
    return static_cast<double>(written) / time.count();
  }

  int Verdict() const {
    return std::ranges::all_of(writers_, &Writer::HoldsWhatWasWritten) ? 0 : 1;
  }

 private:
  uint64_t Written() const {
    uint64_t sum = 0;
    for (const Writer& writer : writers_) sum += writer.written();
    return sum;
  }

  std::deque<Writer> writers_;
  std::vector<Owned<ibv_context>> contexts_;
};

int Main(const Options& options) {
  const Pages shared(2 * sizeof(Board), Pages::kSharedWithChildren);
  Board& own = shared.As<Board>()[0];
  Board& other = shared.As<Board>()[options.self ? 0 : 1];
  Child target([&] {
    if (options.self) return 0;
    const End end(options, other, own);
    other.Meet(own);
    return end.Verdict();
  });
  End end(options, own, other);
  const double rate = end.Write();
  std::printf("%.3f GB/s, %.3f M/s\n", rate * options.bytes / 1e9, rate / 1e6);
  own.Meet(other);
  return options.self ? end.Verdict() : target.Wait();
}

}  // namespace
}  // namespace uroce::tests

int main(int argc, char** argv) {
  using uroce::tests::kMaxThreads;
  const auto number = [argv](int index) { return std::strtoul(argv[index], nullptr, 10); };
  if (argc == 6 && number(1) <= kMaxThreads && number(2) > 0) {
    return uroce::tests::Main({number(1), number(2), static_cast<uint32_t>(number(3)),
                               argv[4] == std::string("events"), argv[5] == std::string("self")});
  }
  std::fprintf(stderr,
               "Usage: uroce_threads THREADS DEVICES BYTES poll|events peer|self, with at most %zu "
               "threads\n",
               kMaxThreads);
  return 2;
}

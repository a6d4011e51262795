// Measures 64 KiB writes between two processes that each have idle QPs and MRs beside the active
// one, which perftest cannot set up. Usage: uroce_crowd IDLE_QPS IDLE_MRS

#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "tests/benchmarks/need.h"
#include "tests/verbs/support/child.h"
#include "tests/verbs/support/connection.h"
#include "tests/verbs/support/owned.h"
#include "tests/verbs/support/pages.h"

namespace uroce::tests {
namespace {

constexpr uint32_t kMessageBytes = 64 << 10;
constexpr int kMessages = 60000;
constexpr int kDepth = 128;
constexpr size_t kMaxIdleQps = 30000;
constexpr uint64_t kSeed = 1;

// What one process shows the other.
struct Card {
  std::atomic<int> stage;
  uint64_t address;
  uint32_t rkey;
  std::array<uint32_t, kMaxIdleQps + 1> qp_numbers;
};

double ResidentBytes() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * getpagesize());
}

class End {
 public:
  End(Card& own, const Card& other) : own_(own), other_(other) {}

  // Returns the resident bytes for each idle QP, its one-entry queues included.
  double Connect(size_t idle_qps, size_t idle_regions) {
    Destination destination;
    Need(ibv_query_gid(context_.get(), kPort, 0, &destination.gid) == 0, "ibv_query_gid");
    // The active ones come last, where a search through a list would find them latest.
    for (size_t i = 0; i <= idle_regions; ++i) {
      region_ = Need(ibv_reg_mr(pd_, buffer_.bytes().data(), i == idle_regions ? kMessageBytes : 64,
                                kFullAccess),
                     "ibv_reg_mr");
    }
    own_.address = AddressOf(region_->addr);
    own_.rkey = region_->rkey;

    const double resident_before = ResidentBytes();
    for (size_t i = 0; i <= idle_qps; ++i) {
      ibv_qp_init_attr attributes{.send_cq = cq_,
                                  .recv_cq = cq_,
                                  .cap = {i == idle_qps ? kDepth : 1U, 1, 1, 1},
                                  .qp_type = IBV_QPT_RC};
      qps_.push_back(Need(ibv_create_qp(pd_, &attributes), "ibv_create_qp"));
      own_.qp_numbers[i] = qps_.back()->qp_num;
    }
    Meet();
    for (size_t i = 0; i <= idle_qps; ++i) {
      destination.qp_number = other_.qp_numbers[i];
      Need(BringUp(qps_[i], destination, {.mtu = IBV_MTU_4096}) == 0, "ibv_modify_qp");
    }
    Meet();
    return (ResidentBytes() - resident_before) / static_cast<double>(qps_.size());
  }

  // Returns bytes a second.
  double Write() {
    FillPattern(buffer_.bytes(), kSeed);
    ibv_sge list{own_.address, kMessageBytes, region_->lkey};
    ibv_send_wr request{.sg_list = &list,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED};
    SetRemote(request, other_.address, other_.rkey);
    const auto start = std::chrono::steady_clock::now();
    for (int posted = 0, done = 0; done < kMessages;) {
      for (ibv_send_wr* bad = nullptr; posted < kMessages && posted - done < kDepth; ++posted) {
        Need(ibv_post_send(qps_.back(), &request, &bad) == 0, "ibv_post_send");
      }
      ibv_wc completion;
      if (ibv_poll_cq(cq_, 1, &completion) != 1) continue;
      done += Need(completion.status == IBV_WC_SUCCESS, "a write") ? 1 : 0;
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    return double{kMessageBytes} * kMessages / time.count();
  }

  bool HoldsWhatWasWritten() const { return !FindPatternMismatch(buffer_.bytes(), kSeed); }

  void Meet() {
    for (const int stage = ++own_.stage; other_.stage < stage;) usleep(10'000);
  }

 private:
  Card& own_;
  const Card& other_;
  const Pages buffer_{kMessageBytes};
  // Closing the device destroys the rest.
  const Owned<ibv_context> context_{Need(OpenDevice(""), "ibv_open_device")};
  ibv_pd* pd_ = Need(ibv_alloc_pd(context_.get()), "ibv_alloc_pd");
  ibv_cq* cq_ = Need(ibv_create_cq(context_.get(), kDepth, nullptr, nullptr, 0), "ibv_create_cq");
  ibv_mr* region_ = nullptr;
  std::vector<ibv_qp*> qps_;
};

int Main(size_t idle_qps, size_t idle_regions) {
  const Pages shared(2 * sizeof(Card), Pages::kSharedWithChildren);
  Card* cards = shared.As<Card>();
  Child target([&] {
    End end(cards[0], cards[1]);
    end.Connect(idle_qps, idle_regions);
    end.Meet();
    return end.HoldsWhatWasWritten() ? 0 : 1;
  });
  End end(cards[1], cards[0]);
  const double bytes_per_qp = end.Connect(idle_qps, idle_regions);
  std::printf("%.3f GB/s, %.0f bytes a QP\n", end.Write() / 1e9, bytes_per_qp);
  end.Meet();
  return target.Wait();
}

}  // namespace
}  // namespace uroce::tests

int main(int argc, char** argv) {
  const auto number = [argv](int index) { return std::strtoul(argv[index], nullptr, 10); };
  if (argc == 3 && number(1) <= uroce::tests::kMaxIdleQps) {
    return uroce::tests::Main(number(1), number(2));
  }
  std::fprintf(stderr, "Usage: uroce_crowd IDLE_QPS IDLE_MRS, with at most %zu QPs\n",
               uroce::tests::kMaxIdleQps);
  return 2;
}

// One thread is stuck, or the process is short of descriptors, and other work goes on.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "tests/crashes/support.h"

namespace uroce::tests {
namespace {

TEST(Stalls, AThreadStuckInAPostHoldsUpNoOtherQp) {
  const auto work_beside_a_stuck_post = [] {
    static std::atomic<bool> stuck;
    static std::atomic<bool> released;
    Device device;
    const std::array pairs{device.Connected(), device.Connected(), device.Connected()};
    // Inline data is read inside the verb, so the fault's handler runs there.
    signal(SIGSEGV, [](int) {
      for (stuck = true; !released;) usleep(100);
    });
    for (const Pair& blocked : pairs) {
      stuck = released = false;
      ASSERT_EQ(mprotect(blocked.a.memory.data(), kPage, PROT_NONE), 0);
      const std::jthread poster([&blocked] {
        const Request write = Write(blocked.a.At(0, 8), blocked.b.Remote());
        EXPECT_EQ(blocked.a.Run(write.Flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED)), IBV_WC_SUCCESS);
      });
      EXPECT_TRUE(Eventually([] { return stuck.load(); }));
      for (const Pair& other : pairs) EXPECT_TRUE(&other == &blocked || Delivers(other));
      mprotect(blocked.a.memory.data(), kPage, PROT_READ | PROT_WRITE);
      released = true;
    }
  };
  EXPECT_EQ(InChild(work_beside_a_stuck_post), 0);
}

// Leaves the process so many descriptors.
void UseUpDescriptors(int left) {
  const rlimit few{128, 128};
  Must(setrlimit(RLIMIT_NOFILE, &few));
  std::vector<int> taken;
  for (int fd = 0; (fd = open("/dev/null", O_RDONLY)) >= 0;) taken.push_back(fd);
  for (; left > 0; --left, taken.pop_back()) close(taken.back());
}

class FewDescriptors : public testing::TestWithParam<int> {};

TEST_P(FewDescriptors, StillReachANewPeerAndAreReachedByIt) {
  struct Card {
    std::atomic<uint32_t> qp_number;
    std::atomic<bool> done;
  };
  const Pages shared(kPage, Pages::kSharedWithChildren);
  const auto exchange = [cards = shared.As<Card>()](int side, int left) {
    Device device;
    UseUpDescriptors(left);
    const Peer own = device.MakePeer();
    const Card& other = cards[1 - side];
    cards[side].qp_number = own.qp->qp_num;
    ASSERT_TRUE(Eventually([&] { return other.qp_number != 0; }));
    Must(BringUp(own.qp, {device.gid_index, device.gid, other.qp_number}, {}));
    for (int round = 0; round < 20; ++round) {
      Must(own.Receive(own.At(0, kPage)));
      EXPECT_EQ(own.Run(Send(own.At(kPage, kPage))), IBV_WC_SUCCESS);
      EXPECT_EQ(own.Poll().status, IBV_WC_SUCCESS);
    }
    cards[side].done = true;
    EXPECT_TRUE(Eventually([&] { return other.done.load(); }));
  };
  Child peer([&] { return InChild([&] { exchange(0, 64); }); });
  EXPECT_EQ(InChild([&] { exchange(1, GetParam()); }), 0);
  EXPECT_EQ(peer.Wait(), 0);
}

INSTANTIATE_TEST_SUITE_P(Left, FewDescriptors, testing::Values(0, 1, 2));

}  // namespace
}  // namespace uroce::tests

// Forks and exits at awkward moments.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/crashes/support.h"
#include "tests/rdma_cm/support.h"

namespace uroce::tests {
namespace {

// Threads that post, poll, create and destroy until they are stopped.
class Bustle {
 public:
  Bustle() {
    threads_.emplace_back([this](const std::stop_token& stop) {
      while (!stop.stop_requested()) transfers_ += Delivers(pair_) ? 1 : kSpoiled;
    });
    threads_.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) Device().Connected();
    });
  }

  // Whether transfers go on, and none has failed.
  bool GoesOn() const {
    const int64_t before = transfers_;
    return Eventually([&] { return transfers_ != before; }) && transfers_ > 0;
  }
  const Pair& pair() const { return pair_; }
  Device& device() { return device_; }

 private:
  static constexpr int64_t kSpoiled = -(int64_t{1} << 40);

  Device device_;
  const Pair pair_ = device_.Connected();
  std::atomic<int64_t> transfers_ = 0;
  std::vector<std::jthread> threads_;
};

TEST(Fork, AChildMayUseAndDestroyWhatItInheritsWhileItsParentIsBusy) {
  Bustle bustle;
  const auto tear_down = [&bustle] {
    const auto& [a, b] = bustle.pair();
    a.Post(Write(a.At(8, 64), b.Remote()));
    ibv_wc completion{};
    ibv_poll_cq(a.cq, 1, &completion);
    EXPECT_EQ(ErrnoOf(ibv_alloc_pd(bustle.device().context)), EIO);
    EXPECT_EQ(ibv_destroy_qp(a.qp), 0);
    EXPECT_EQ(ibv_close_device(bustle.device().context), 0);
  };
  for (int round = 0; round < 10; ++round) {
    ASSERT_TRUE(bustle.GoesOn());
    ASSERT_EQ(InChild(tear_down), 0);
  }
  EXPECT_TRUE(bustle.GoesOn());
}

TEST(Fork, AProgramThatAChildExecutesInheritsNothing) {
  // NOLINTNEXTLINE(cert-env33-c): what a shell inherits is the point.
  const auto count = [] { return WEXITSTATUS(std::system("exit $(ls /proc/self/fd | wc -l)")); };
  const int before = count();
  Device device;
  const Pair pair = device.Connected();
  device.Own(ibv_create_comp_channel(device.context));
  const cm::Channel channel;
  const cm::Id listener = channel.Listen({"127.0.0.1", 0});
  EXPECT_EQ(count(), before);
  EXPECT_TRUE(Delivers(pair));
}

TEST(Exit, KeepsItsStatusWhileOtherThreadsAreInVerbs) {
  constexpr int kStatus = 7;
  for (int round = 0; round < 10; ++round) {
    const auto exit_in_a_bustle = [round] {
      const Bustle bustle;
      bustle.GoesOn();
      usleep(round * 100);
      std::exit(kStatus);
    };
    ASSERT_EQ(InChild(exit_in_a_bustle), kStatus);
  }
}

TEST(Exit, ComesWithTheProgramsLastThread) {
  const Pages shared(kPage, Pages::kSharedWithChildren);
  auto& finished = *shared.As<std::atomic<bool>>();
  const auto outlive_the_main_thread = [&finished](Device* device) {
    // For longer than the device's thread takes to look whether it is alone.
    usleep(1'200'000);
    const auto [a, b] = device->Connected();
    a.Word(0) = 42;
    Must(a.Post(Write(a.At(0, 8), b.Remote())));
    finished = Eventually([word = &b.Word(0)] { return std::atomic_ref(*word) == 42; });
  };
  std::fflush(nullptr);
  // The thread that forks is the child's main thread. This one has no test to unwind through.
  std::thread([&] {
    const pid_t child = fork();
    ASSERT_GE(child, 0);  // kill(-1) would reach every process.
    if (child == 0) {
      std::thread(outlive_the_main_thread, new Device).detach();
      pthread_exit(nullptr);
    }
    int status = -1;
    if (!Eventually([&] { return usleep(1000), waitpid(child, &status, WNOHANG) == child; })) {
      kill(child, SIGKILL);
    }
    EXPECT_EQ(status, 0);
  }).join();
  EXPECT_TRUE(finished);
}

}  // namespace
}  // namespace uroce::tests

#include "tests/crashes/support.h"

#include <unistd.h>

#include <fstream>
#include <string>

namespace uroce::tests {
namespace {

constexpr unsigned kChildSeconds = 40;

bool IsAsleep(pid_t thread) {
  std::string line;
  std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), line);
  return line.find(") S ") != std::string::npos;
}

}  // namespace

int InChild(const std::function<void()>& body) {
  const auto checked = [&body] {
    alarm(kChildSeconds);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    return testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS;
  };
  return Child(checked).Wait();
}

Sleeper::Sleeper(const std::function<int()>& call)
    : thread_([this, call] {
        id_ = gettid();
        result_ = call();
        returned_ = true;
      }) {
  EXPECT_TRUE(Eventually([this] { return returned_ || IsAsleep(id_); }));
  EXPECT_FALSE(returned_) << "the call did not wait";
}

int Sleeper::Result() {
  if (Eventually([this] { return returned_.load(); })) return result_;
  ADD_FAILURE() << "the call hangs";
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

int TakeCqEvent(ibv_comp_channel* channel) {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  const int result = ibv_get_cq_event(channel, &cq, &context);
  if (result == 0) ibv_ack_cq_events(cq, 1);
  return result;
}

bool Delivers(const Pair& pair) {
  constexpr size_t kLength = 3000;
  const auto& [a, b] = pair;
  std::fill_n(b.memory.begin(), kLength, 0);
  Must(b.Receive(b.At(0, kLength)));
  return a.Run(Send(a.At(0, kLength))) == IBV_WC_SUCCESS && b.Poll().status == IBV_WC_SUCCESS &&
         b.Copy(0, kLength) == a.Copy(0, kLength);
}

}  // namespace uroce::tests

// A verb that succeeds leaves errno alone. Go's bindings take any errno for a failure.

#include "tests/verbs/fixture.h"

namespace uroce::tests {
namespace {

constexpr int kUntouched = EDOM;

template <typename Verb>
auto KeepingErrno(const char* name, Verb verb) {
  errno = kUntouched;
  const auto result = verb();
  const int error = errno;
  EXPECT_EQ(error, kUntouched) << name;
  return result;
}
#define CHECKED(call) KeepingErrno(#call, [&] { return call; })

using Errno = VerbsTest;

TEST_F(Errno, IsKeptByFindingAndOpeningADevice) {
  ibv_free_device_list(CHECKED(ibv_get_device_list(nullptr)));
  ibv_context* second = CHECKED(ibv_open_device(context->device));
  ASSERT_NE(second, nullptr);
  EXPECT_EQ(CHECKED(ibv_query_gid(second, kPort, gid_index, &gid)), 0);
  EXPECT_EQ(CHECKED(ibv_query_port(second, kPort, &port)), 0);
  EXPECT_EQ(CHECKED(ibv_close_device(second)), 0);
}

TEST_F(Errno, IsKeptByATransfer) {
  ibv_comp_channel* channel = Own(CHECKED(ibv_create_comp_channel(context)));
  ibv_cq* cq = Own(CHECKED(ibv_create_cq(context, kDepth, nullptr, channel, 0)));
  const Pair pair = Connected({}, {.cq = cq});
  ibv_wc completion{};
  // Polls that keep finding nothing sleep, until a time-out.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
  while (std::chrono::steady_clock::now() < end && !HasFailure()) {
    EXPECT_EQ(CHECKED(ibv_poll_cq(cq, 1, &completion)), 0);
  }
  Must(CHECKED(ibv_req_notify_cq(cq, 0)));
  Must(CHECKED(pair.a.Post(Write(pair.a.At(0, 8), pair.b.Remote()))));
  void* unused = nullptr;
  Must(CHECKED(ibv_get_cq_event(channel, &cq, &unused)));
  ibv_ack_cq_events(cq, 1);
  EXPECT_EQ(CHECKED(ibv_poll_cq(cq, 1, &completion)), 1);
}

}  // namespace
}  // namespace uroce::tests

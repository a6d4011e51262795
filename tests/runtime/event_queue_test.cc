#include "verbs_provider/runtime/event_queue.h"

#include <gtest/gtest.h>

#include "pmd/ipc/os/descriptor.h"
#include "verbs_provider/shim/event_socket.h"

namespace uroce::verbs_provider {
namespace {

TEST(EventQueue, KeepsTheOldestEventsUpToItsLimit) {
  constexpr uint64_t kLimit = 1048576;
  const pmd::Descriptor socket(OpenEventSocket());
  EventQueue queue(socket.get(), sizeof(uint64_t));
  EventQueue::Count of_many = 0;
  EventQueue::Count of_last = 0;
  for (uint64_t i = 1; i < kLimit; ++i) queue.Push({i}, &of_many);
  queue.Push({kLimit}, &of_last);
  queue.Push({kLimit + 1}, &of_last);
  queue.Withdraw(&of_many);

  uint64_t element = 0;
  ASSERT_EQ(recv(socket.get(), &element, sizeof element, MSG_DONTWAIT), 8);
  EXPECT_EQ(element, kLimit);
  queue.OnRead();
  EXPECT_EQ(recv(socket.get(), &element, sizeof element, MSG_DONTWAIT), -1);
  EXPECT_EQ(of_last, 1U);
}

TEST(EventQueue, InterceptsOnlyTheFirstEventAndCountsItAsRead) {
  const pmd::Descriptor socket(OpenEventSocket());
  EventQueue queue(socket.get(), sizeof(uint64_t));
  EventQueue::Count read = 0;
  ASSERT_TRUE(queue.BeginIntercepting());
  EXPECT_FALSE(queue.BeginIntercepting()) << "for a second thread";
  EXPECT_EQ(queue.EndIntercepting(), std::nullopt);
  ASSERT_TRUE(queue.BeginIntercepting());
  queue.Push({1}, &read);
  queue.Push({2}, &read);
  EXPECT_EQ(queue.EndIntercepting(), 1U);
  EXPECT_FALSE(queue.BeginIntercepting()) << "ahead of a queued event";
  EXPECT_EQ(read, 1U);

  uint64_t element = 0;
  ASSERT_EQ(recv(socket.get(), &element, sizeof element, MSG_DONTWAIT), 8);
  EXPECT_EQ(element, 2U);
}

}  // namespace
}  // namespace uroce::verbs_provider

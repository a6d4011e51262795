#include <gtest/gtest.h>

#include "roce/queues/receive_queue.h"

namespace uroce::roce {
namespace {

// Take() is not inline, so this shows that the library under test is the checked one.
TEST(InvariantDeathTest, ABrokenOneAbortsAndNamesItsPlace) {
  ReceiveQueue queue({.depth = 1, .max_sge = 1});
  ReceiveWork work;
  EXPECT_DEATH(queue.Take(work), "receive_queue.cc.*!empty");
}

}  // namespace
}  // namespace uroce::roce

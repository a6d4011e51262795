#include "pmd/engine/qp_ledger.h"

#include <sys/stat.h>

#include "gtest/gtest.h"

namespace uroce::pmd {
namespace {

TEST(QpLedgerTest, GivesAPlaceToOneOpenQpAtATime) {
  QpLedger ledger(1);
  ASSERT_TRUE(ledger.Open(17, {kEngineId}, 0));
  EXPECT_FALSE(ledger.Open(17 + kMaxQps, {kEngineId}, 0));
  ledger.CountDrop(17 + kMaxQps, roce::Counter::kDropFault);
  ledger.CountDrop(17, roce::Counter::kDropFault);
  ledger.Close(17);
  EXPECT_EQ(ledger.RecordOf(17)->fate, roce::QpRecord::Fate::kDestroyed);

  ASSERT_TRUE(ledger.Open(17 + kMaxQps, {kEngineId}, 0));
  EXPECT_EQ(ledger.RecordOf(17), nullptr);
  EXPECT_EQ(ledger.RecordOf(17 + kMaxQps)->counters[roce::Counter::kDropFault], 0U);
  EXPECT_EQ(ledger.SumByDevice(0, 1)[0].counters[roce::Counter::kDropFault], 1U);
}

TEST(QpLedgerTest, GivesMemoryBackAsQpsComeAndGoButKeepsWhatIsOpen) {
  QpLedger ledger(1);
  ASSERT_TRUE(ledger.Open(17, {kEngineId}, 0));
  for (uint32_t qp = 18; qp < 30000; ++qp) {
    ASSERT_TRUE(ledger.Open(qp, {kEngineId}, 0));
    ledger.Close(qp);
  }
  struct stat status {};
  ASSERT_EQ(fstat(ledger.fd(), &status), 0);
  EXPECT_LT(status.st_blocks * 512, 4 << 20);
  EXPECT_NE(ledger.RecordOf(17), nullptr);
  EXPECT_NE(ledger.RecordOf(30000 - 4096), nullptr);
  EXPECT_EQ(ledger.RecordOf(1000), nullptr);
}

}  // namespace
}  // namespace uroce::pmd

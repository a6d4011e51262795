// MRs that are registered by a descriptor. A memfd stands in for a dma-buf, as only uroce allows.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <fstream>
#include <string>

#include "tests/verbs/fixture.h"

namespace uroce::tests {
namespace {

class Dmabuf : public VerbsTest {
 protected:
  static constexpr uint64_t kIova = 0x7000'0000'0000;

  void SetUp() override {
    SKIP_UNLESS(register_ != nullptr, "a newer libibverbs");
    SKIP_UNLESS(std::string(context->device->name).starts_with("uroce"), "uroce");
    if (ftruncate(fd_, static_cast<off_t>(size_)) != 0) ThrowErrno();
  }
  ~Dmabuf() override { close(fd_); }

  int Refusal(uint64_t offset, size_t length, uint64_t iova, int fd, int access = kFullAccess) {
    return ErrnoOf(register_(pd, offset, length, iova, fd, access));
  }
  static bool IsMapped() {
    std::ifstream maps("/proc/self/maps");
    return std::string(std::istreambuf_iterator<char>(maps), {}).find("memfd:stand-in") !=
           std::string::npos;
  }

  const decltype(&ibv_reg_dmabuf_mr) register_ = OPTIONAL_VERB(ibv_reg_dmabuf_mr);
  const size_t page_ = getpagesize();
  const size_t size_ = 4 * page_;
  int fd_ = memfd_create("stand-in", 0);
};

TEST_F(Dmabuf, PeersReachItsRangeOfTheFileAndNoMore) {
  const size_t offset = page_ + 24;
  const size_t length = 2 * page_;
  const ibv_mr* mr = Own(register_(pd, offset, length, kIova + 24, fd_, kFullAccess));
  const Region local = MakeRegion(kFullAccess, pd, length);
  EXPECT_EQ(Attempt(Write(local.At(0, length), {kIova + 24, mr->rkey})), IBV_WC_SUCCESS);
  for (const uint64_t outside : {kIova + 23, kIova + 24 + length}) {
    EXPECT_EQ(Attempt(Write(local.At(0, 1), {outside, mr->rkey})), IBV_WC_REM_ACCESS_ERR);
  }
  std::vector<uint8_t> expected(size_);
  std::ranges::copy(local.memory, &expected[offset]);
  std::vector<uint8_t> found(size_);
  ASSERT_EQ(pread(fd_, found.data(), size_, 0), static_cast<ssize_t>(size_));
  EXPECT_EQ(found, expected);
}

TEST_F(Dmabuf, TheMrKeepsTheFileUntilItIsDeregistered) {
  ibv_mr* mr = Own(register_(pd, 0, size_, kIova, fd_, 0));
  const uint64_t word = 0x0123'4567'89AB'CDEF;
  ASSERT_EQ(pwrite(fd_, &word, sizeof word, 8), 8);
  close(std::exchange(fd_, -1));
  const Region remote = MakeRegion();
  EXPECT_EQ(Attempt(Write({kIova + 8, 8, mr->lkey}, remote.Remote())), IBV_WC_SUCCESS);
  EXPECT_EQ(remote.Word(0), word);
  EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kFullAccess),
            IBV_REREG_MR_ERR_INPUT);
  EXPECT_TRUE(IsMapped());
  Must(Release(mr));
  EXPECT_FALSE(IsMapped());
}

TEST_F(Dmabuf, BadArgumentsGetTheErrorsOfLinux) {
  // NCCL and UCX take any other errno than EOPNOTSUPP to mean that the verb exists.
  EXPECT_EQ(Refusal(0, 0, 0, -1, 0), EBADF);
  EXPECT_EQ(Refusal(0, 8, 0, 1 << 20), EBADF);
  EXPECT_EQ(Refusal(0, 0, kIova, fd_), EINVAL);
  EXPECT_EQ(Refusal(8, 8, kIova, fd_), EINVAL);
  EXPECT_EQ(Refusal(page_, size_ - page_, kIova, fd_), 0);
  EXPECT_EQ(Refusal(page_, size_ - page_ + 1, kIova, fd_), EINVAL);
  EXPECT_EQ(Refusal(-page_, 2 * page_, kIova, fd_), EINVAL);
  for (const int access : {IBV_ACCESS_REMOTE_WRITE, IBV_ACCESS_ON_DEMAND, IBV_ACCESS_MW_BIND}) {
    EXPECT_EQ(Refusal(0, 8, kIova, fd_, access), EINVAL);
  }
  const int read_only = open(("/proc/self/fd/" + std::to_string(fd_)).c_str(), O_RDONLY);
  EXPECT_EQ(Refusal(0, 8, kIova, read_only, IBV_ACCESS_REMOTE_READ), 0);
  EXPECT_EQ(Refusal(0, 8, kIova, read_only), EINVAL);
  close(read_only);
  EXPECT_EQ(Refusal(0, 8, kIova, context->async_fd), EINVAL);
  EXPECT_FALSE(IsMapped());
}

}  // namespace
}  // namespace uroce::tests

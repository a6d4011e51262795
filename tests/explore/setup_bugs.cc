// Bugs that show when an object cannot be made.

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "tests/bugs/frame.h"

namespace uroce::tests {
namespace {

constexpr int kEntries = 16;

struct Domain {
  ibv_mr* Register(size_t bytes) const {
    return ibv_reg_mr(pd.get(), pages.bytes().data(), bytes, kFullAccess);
  }
  ibv_cq* CreateCq() const { return ibv_create_cq(context.get(), kEntries, nullptr, nullptr, 0); }

  Pages pages{End::kBufferBytes};
  Owned<ibv_context> context = OpenFirstDevice();
  Owned<ibv_pd> pd = Must(ibv_alloc_pd(context.get()), "ibv_alloc_pd");
};

void UncheckedMr(bool fixed) {
  const Domain domain;
  const Owned<ibv_mr> mr(domain.Register(End::kBufferBytes));
  if (fixed) Require(mr != nullptr, "ibv_reg_mr failed");
  std::printf("lkey %u\n", mr->lkey);
}
const Bug kUncheckedMr("unchecked-mr", UncheckedMr);

struct Ring {
  void* slots = nullptr;
  Owned<ibv_cq> cq;
};

bool OpenRing(const Domain& domain, Ring& ring, bool fixed) {
  ring.slots = std::calloc(kEntries, sizeof(void*));
  ring.cq.reset(domain.CreateCq());
  if (ring.cq == nullptr && !fixed) std::free(ring.slots);
  return ring.cq != nullptr;
}

void FreedTwice(bool fixed) {
  const Domain domain;
  Ring ring;
  const bool opened = OpenRing(domain, ring, fixed);
  std::free(ring.slots);  // NOLINT(clang-analyzer-unix.Malloc): the bug.
  Require(opened, "the ring did not open");
}
const Bug kFreedTwice("freed-twice", FreedTwice);

void LeakOnRetry(bool fixed) {
  const Domain domain;
  for (int tries = 0; tries < 3; ++tries) {
    Owned<ibv_cq> cq = Must(domain.CreateCq(), "ibv_create_cq");
    ibv_qp_init_attr attr{
        .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    const Owned<ibv_qp> qp(ibv_create_qp(domain.pd.get(), &attr));
    if (qp != nullptr) return;
    if (!fixed) std::ignore = cq.release();
  }
  Quit("no QP after three tries");
}
const Bug kLeakOnRetry("leak-on-retry", LeakOnRetry);

class Pool {
 public:
  bool Grow(const Domain& domain, bool fixed) {
    mutex_.lock();
    mr_.reset(domain.Register(End::kBufferBytes));
    if (mr_ == nullptr && !fixed) return false;
    mutex_.unlock();
    return mr_ != nullptr;
  }
  void Close() {
    const std::lock_guard lock(mutex_);
    mr_.reset();
  }

 private:
  std::mutex mutex_;
  Owned<ibv_mr> mr_;
};

void LockLeftHeld(bool fixed) {
  const Domain domain;
  Pool pool;
  const bool grown = pool.Grow(domain, fixed);
  pool.Close();
  Require(grown, "the pool did not grow");
}
const Bug kLockLeftHeld("lock-left-held", LockLeftHeld);

// It takes two faults: one to reach the fallback, and one in it.
void UncheckedFallback(bool fixed) {
  const Domain domain;
  Owned<ibv_mr> mr(domain.Register(End::kBufferBytes));
  if (mr == nullptr) {
    mr.reset(domain.Register(End::kBufferBytes / 4));
    if (fixed) Require(mr != nullptr, "ibv_reg_mr failed twice");
  }
  std::printf("%zu bytes\n", mr->length);
}
const Bug kUncheckedFallback("unchecked-fallback", UncheckedFallback);

// It takes two faults, and neither leads to a new call.
void NoRailLeft(bool fixed) {
  const Domain domain;
  const Owned<ibv_cq> first(domain.CreateCq());
  const Owned<ibv_cq> second(domain.CreateCq());
  const volatile int rails = (first != nullptr ? 1 : 0) + (second != nullptr ? 1 : 0);
  if (fixed) Require(rails > 0, "no rail is left");
  if (rails == 0) std::raise(SIGFPE);  // Not every processor traps the division.
  std::printf("%d entries for each rail\n", kEntries / rails);
}
const Bug kNoRailLeft("no-rail-left", NoRailLeft);

}  // namespace
}  // namespace uroce::tests

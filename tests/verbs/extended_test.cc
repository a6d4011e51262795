// The ibv_wr_* interface, extended CQs, and thread and parent domains.

#include <array>
#include <ctime>
#include <set>
#include <utility>

#include "tests/verbs/fixture.h"

namespace uroce::tests {
namespace {

constexpr uint64_t kRcOperations = (IBV_QP_EX_WITH_SEND_WITH_INV << 1) - 1;

class WorkRequests : public VerbsTest {
 protected:
  void SetUp() override { Use(kRcOperations); }

  // Connects a new pair, of which `a_` has the interface.
  void Use(uint64_t operations, ibv_qp_type type = IBV_QPT_RC) {
    const Shape shape{.type = type, .cq = MakeCq(), .send_ops = operations};
    SKIP_UNLESS(ErrnoOf(CreateQp(shape)) != EOPNOTSUPP, "these ibv_wr_* operations");
    const Pair pair = Connected({}, shape, {.type = type});
    a_ = pair.a;
    b_ = pair.b;
    qp_ = ibv_qp_to_qp_ex(a_.qp);
    qp_->wr_flags = IBV_SEND_SIGNALED;
  }
  void SetPiece(ibv_sge piece) const { ibv_wr_set_sge(qp_, piece.lkey, piece.addr, piece.length); }
  void AddWrite() const {
    ibv_wr_rdma_write(qp_, b_.mr->rkey, b_.Remote().address);
    SetPiece(a_.At(0, 8));
  }
  void ExpectSuccesses(const std::vector<ibv_wc_opcode>& opcodes) const {
    for (const ibv_wc_opcode opcode : opcodes) {
      const ibv_wc done = a_.Poll();
      EXPECT_EQ(std::pair(done.status, done.opcode), std::pair(IBV_WC_SUCCESS, opcode));
    }
  }

  Peer a_;
  Peer b_;
  ibv_qp_ex* qp_ = nullptr;
};

TEST_F(WorkRequests, OneBatchCarriesEachOneSidedOperation) {
  const auto [address, rkey] = b_.Remote();
  a_.Word(0) = 40;
  ibv_wr_start(qp_);
  AddWrite();
  ibv_wr_atomic_fetch_add(qp_, rkey, address, 2);
  SetPiece(a_.At(8, 8));
  ibv_wr_atomic_cmp_swp(qp_, rkey, address, 42, 7);
  SetPiece(a_.At(16, 8));
  ibv_wr_rdma_read(qp_, rkey, address);
  const std::array halves = {a_.At(24, 4), a_.At(28, 4)};
  ibv_wr_set_sge_list(qp_, halves.size(), halves.data());
  Must(ibv_wr_complete(qp_));
  ExpectSuccesses({IBV_WC_RDMA_WRITE, IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP, IBV_WC_RDMA_READ});
  EXPECT_EQ(std::tuple(a_.Word(8), a_.Word(16), a_.Word(24)), std::tuple(40u, 42u, 7u));
}

TEST_F(WorkRequests, EachRequestKeepsItsIdFlagsAndInlineData) {
  for (int i = 0; i < 3; ++i) Must(b_.Receive(b_.At(i * 8, 8)));
  uint64_t word = 1;
  ibv_wr_start(qp_);
  qp_->wr_flags = 0;
  ibv_wr_send(qp_);
  ibv_wr_set_inline_data(qp_, &word, 8);
  word = 2;
  qp_->wr_id = 5;
  qp_->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_send_imm(qp_, 11);
  std::array<ibv_data_buf, 2> halves = {{{&word, 3}, {reinterpret_cast<char*>(&word) + 3, 5}}};
  ibv_wr_set_inline_data_list(qp_, halves.size(), halves.data());
  word = 3;
  qp_->wr_id = 6;
  ibv_wr_rdma_write_imm(qp_, 0, 0, 12);
  ibv_wr_set_sge_list(qp_, 0, nullptr);
  Must(ibv_wr_complete(qp_));
  EXPECT_EQ(a_.Poll().wr_id, 5u);
  EXPECT_EQ(a_.Poll().wr_id, 6u);
  EXPECT_FALSE(b_.Poll().wc_flags & IBV_WC_WITH_IMM);
  EXPECT_EQ(b_.Poll().imm_data, 11u);
  EXPECT_EQ(b_.Poll().imm_data, 12u);
  EXPECT_EQ(std::pair(b_.Word(0), b_.Word(8)), std::pair(1ul, 2ul));
}

TEST_F(WorkRequests, BindsAndInvalidatesWindows) {
  const Region region = MakeRegion(kBindAccess);
  ibv_mw* window = Own(ibv_alloc_mw(pd, IBV_MW_TYPE_2));
  const ibv_mw_bind_info range{region.mr, region.Remote().address, 8, kRemoteAccess};
  const uint32_t first = ibv_inc_rkey(window->rkey);
  const uint32_t second = ibv_inc_rkey(first);
  ibv_wr_start(qp_);
  ibv_wr_bind_mw(qp_, window, first, &range);
  window->rkey = first;  // The key of a type 2 window is the program's to keep up to date.
  ibv_wr_local_inv(qp_, first);
  ibv_wr_bind_mw(qp_, window, second, &range);
  Must(ibv_wr_complete(qp_));
  ExpectSuccesses({IBV_WC_BIND_MW, IBV_WC_LOCAL_INV, IBV_WC_BIND_MW});
  EXPECT_EQ(b_.Run(Read(b_.At(0, 8), {range.addr, second})), IBV_WC_SUCCESS);
}

TEST_F(WorkRequests, AnAbortedOrFaultyBatchPostsNothing) {
  const ibv_qp_cap cap = a_.Query().cap;
  ibv_wr_start(qp_);
  AddWrite();
  ibv_wr_abort(qp_);

  ibv_wr_start(qp_);
  for (uint32_t i = 0; i <= cap.max_send_wr; ++i) AddWrite();
  EXPECT_EQ(ibv_wr_complete(qp_), ENOMEM);

  ibv_wr_start(qp_);
  AddWrite();
  ibv_wr_send(qp_);
  ibv_wr_set_inline_data(qp_, a_.memory.data(), cap.max_inline_data + 1);
  EXPECT_EQ(ibv_wr_complete(qp_), ENOMEM);

  ibv_wr_start(qp_);
  AddWrite();
  ibv_wr_send(qp_);
  const Pieces too_many(cap.max_send_sge + 1, a_.At(0, 1));
  ibv_wr_set_sge_list(qp_, too_many.size(), too_many.data());
  EXPECT_EQ(ibv_wr_complete(qp_), EINVAL);

  EXPECT_TRUE(a_.StaysQuiet() && b_.Untouched());
  ExpectDelivery(a_, b_);
}

TEST_F(WorkRequests, AddressesADatagram) {
  Use(IBV_QP_EX_WITH_SEND, IBV_QPT_UD);
  Must(b_.Receive(b_.At(0, 48)));
  ibv_ah* ah = MakeAh(gid);
  ibv_wr_start(qp_);
  ibv_wr_send(qp_);
  SetPiece(a_.At(0, 8));
  ibv_wr_set_ud_addr(qp_, ah, b_.qp->qp_num, kQkey);
  Must(ibv_wr_complete(qp_));
  EXPECT_EQ(b_.Poll().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b_.Word(kGrhBytes), a_.Word(0));
}

#ifdef UROCE_VERBS_HAVE_ATOMIC_WRITE
TEST_F(WorkRequests, AnAtomicWriteStoresOneAlignedWord) {
  Use(IBV_QP_EX_WITH_ATOMIC_WRITE);
  if (IsSkipped()) return;
  const uint64_t word = 0x0102030405060708;
  for (const int offset : {8, 20}) {
    ibv_wr_start(qp_);
    ibv_wr_atomic_write(qp_, b_.mr->rkey, b_.Remote(offset).address, &word);
    Must(ibv_wr_complete(qp_));
  }
  ExpectSuccesses({IBV_WC_ATOMIC_WRITE});
  EXPECT_EQ(b_.Word(8), word);
  EXPECT_EQ(a_.Poll().status, IBV_WC_REM_INV_REQ_ERR);
}
#endif

TEST_F(WorkRequests, ExistOnlyWhereAskedForAndPossible) {
  EXPECT_EQ(ibv_qp_to_qp_ex(b_.qp), nullptr);
  for (const auto& [type, operation] : {std::pair(IBV_QPT_UD, IBV_QP_EX_WITH_RDMA_WRITE),
                                        std::pair(IBV_QPT_UC, IBV_QP_EX_WITH_RDMA_READ),
                                        std::pair(IBV_QPT_RC, IBV_QP_EX_WITH_TSO)}) {
    EXPECT_EQ(ErrnoOf(CreateQp({.type = type, .cq = a_.cq, .send_ops = operation})), EOPNOTSUPP);
  }
}

class ExtendedCq : public VerbsTest {
 protected:
  void Use(uint64_t fields, ibv_qp_type type = IBV_QPT_RC) {
    ibv_cq_init_attr_ex attr{.cqe = 16, .wc_flags = fields};
    cq_ = ibv_create_cq_ex(context, &attr);
    SKIP_UNLESS(cq_ != nullptr, "these fields in an extended CQ");
    pair_ = Connected({}, {.type = type}, {.type = type, .cq = ibv_cq_ex_to_cq(Own(cq_))});
  }
  int Start() const {
    ibv_poll_cq_attr attr{};
    return ibv_start_poll(cq_, &attr);
  }
  void Deliver(uint64_t id) const {
    Must(pair_.b.Receive(pair_.b.At(0, 100), id));
    EXPECT_EQ(pair_.a.Run(Send(pair_.a.At(0, 8))), IBV_WC_SUCCESS);
  }

  ibv_cq_ex* cq_ = nullptr;
  Pair pair_;
};

TEST_F(ExtendedCq, ReadsEachField) {
  Use(IBV_WC_STANDARD_FLAGS, IBV_QPT_UD);
  if (IsSkipped()) return;
  const auto [a, b] = pair_;
  Must(b.Receive(b.At(0, 100), 7));
  Must(a.Post(
      Request(IBV_WR_SEND_WITH_IMM, {a.At(0, 8)}).Immediate(9).To(MakeAh(gid), b.qp->qp_num)));
  ASSERT_TRUE(Eventually([this] { return Start() == 0; }));
  EXPECT_EQ(std::tuple(cq_->wr_id, cq_->status, ibv_wc_read_opcode(cq_), ibv_wc_read_byte_len(cq_)),
            std::tuple(7u, IBV_WC_SUCCESS, IBV_WC_RECV, 48u));
  EXPECT_EQ(std::tuple(ibv_wc_read_imm_data(cq_), ibv_wc_read_qp_num(cq_), ibv_wc_read_src_qp(cq_)),
            std::tuple(9u, b.qp->qp_num, a.qp->qp_num));
  EXPECT_EQ(std::tuple(ibv_wc_read_vendor_err(cq_), ibv_wc_read_slid(cq_), ibv_wc_read_sl(cq_),
                       ibv_wc_read_dlid_path_bits(cq_)),
            std::tuple(0u, 0u, UsesIpv4() ? 2 : 1, 0));
  EXPECT_TRUE(ibv_wc_read_wc_flags(cq_) & IBV_WC_GRH);
  ibv_end_poll(cq_);
}

TEST_F(ExtendedCq, ABatchTakesOnlyWhatItVisitsAndMayPost) {
  Use(0);
  if (IsSkipped()) return;
  EXPECT_EQ(Start(), ENOENT);
  for (uint64_t id = 0; id < 4; ++id) Deliver(id);
  ASSERT_EQ(Start(), 0);
  EXPECT_EQ(pair_.b.Receive(Pieces{}), 0);
  EXPECT_EQ(ibv_next_poll(cq_), 0);
  EXPECT_EQ(cq_->wr_id, 1u);
  ibv_end_poll(cq_);
  EXPECT_EQ(pair_.b.Poll().wr_id, 2u);
  ASSERT_EQ(Start(), 0);
  EXPECT_EQ(cq_->wr_id, 3u);
  EXPECT_EQ(ibv_next_poll(cq_), ENOENT);
  ibv_end_poll(cq_);
}

TEST_F(ExtendedCq, ATimestampLiesBetweenTwoReadingsOfTheDevicesClock) {
  Use(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
  if (IsSkipped()) return;
  const auto ticks = [this] {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    Must(ibv_query_rt_values_ex(context, &values));
    return values.raw_clock.tv_sec * uint64_t{1'000'000'000} + values.raw_clock.tv_nsec;
  };
  const uint64_t before = ticks();
  const time_t earliest = time(nullptr) - 1;
  Deliver(0);
  const uint64_t after = ticks();
  ASSERT_EQ(Start(), 0);
  const uint64_t stamp = ibv_wc_read_completion_ts(cq_);
  const auto seconds =
      static_cast<time_t>(ibv_wc_read_completion_wallclock_ns(cq_) / 1'000'000'000);
  ibv_end_poll(cq_);
  EXPECT_TRUE(before <= stamp && stamp <= after) << before << " " << stamp << " " << after;
  EXPECT_TRUE(earliest <= seconds && seconds <= time(nullptr) + 1) << seconds;
}

TEST_F(ExtendedCq, TheWallClockOfACompletionIsFixedAndKeepsPaceWithTheDevices) {
  Use(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK);
  if (IsSkipped()) return;
  std::set<uint64_t> offsets;
  uint64_t latest = 0;
  for (uint64_t id = 0; id < 12; ++id) {
    Deliver(id);
    ASSERT_EQ(Start(), 0);
    const uint64_t wall = ibv_wc_read_completion_wallclock_ns(cq_);
    EXPECT_GE(wall, std::exchange(latest, wall));
    for (int read = 0; read < 100; ++read) {
      offsets.insert(ibv_wc_read_completion_wallclock_ns(cq_) - ibv_wc_read_completion_ts(cq_));
    }
    ibv_end_poll(cq_);
  }
  EXPECT_EQ(offsets.size(), 1u);
}

TEST_F(ExtendedCq, RefusesUnknownFieldsAndMasks) {
  ibv_cq_init_attr_ex field{.cqe = 1, .wc_flags = uint64_t{1} << 40};
  EXPECT_EQ(ErrnoOf(ibv_create_cq_ex(context, &field)), EOPNOTSUPP);
  ibv_cq_init_attr_ex mask{.cqe = 1, .comp_mask = 1 << 20};
  EXPECT_NE(ErrnoOf(ibv_create_cq_ex(context, &mask)), 0);
}

using ParentDomain = VerbsTest;

TEST_F(ParentDomain, SharesTheKeysOfItsProtectionDomainAndKeepsItsPartsAlive) {
  ibv_td_init_attr no_options{};
  ibv_td* thread_domain = ibv_alloc_td(context, &no_options);
  SKIP_UNLESS(thread_domain != nullptr, "thread domains");
  ibv_pd* base = Own(ibv_alloc_pd(context));
  ibv_parent_domain_init_attr attr{.pd = base, .td = Own(thread_domain)};
  ibv_pd* parent = Own(ibv_alloc_parent_domain(context, &attr));
  EXPECT_EQ(Release(thread_domain), EBUSY);
  EXPECT_EQ(Release(base), EBUSY);
  const auto [a, b] = Connected({}, {.pd = parent}, {.pd = base});
  EXPECT_EQ(a.Run(Write(b.At(0, 8), a.Remote())), IBV_WC_SUCCESS);
  EXPECT_EQ(Release(parent), EBUSY);
  attr.pd = nullptr;
  EXPECT_EQ(ErrnoOf(ibv_alloc_parent_domain(context, &attr)), EINVAL);
}

}  // namespace
}  // namespace uroce::tests

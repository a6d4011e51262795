// Queries, the life of objects, several devices, and every limit that the device reports.

#include <algorithm>
#include <array>
#include <cstring>

#include "tests/verbs/fixture.h"

namespace uroce::tests {
namespace {

using Query = VerbsTest;

TEST_F(Query, ThePortIsActiveEthernetAndTheOnlyOne) {
  EXPECT_EQ(std::tuple(port.state, port.link_layer, port.lid),
            std::tuple(IBV_PORT_ACTIVE, IBV_LINK_LAYER_ETHERNET, 0));
  EXPECT_LE(port.active_mtu, port.max_mtu);
  ibv_port_attr unused{};
  EXPECT_EQ(ibv_query_port(context, 0, &unused), EINVAL);
  EXPECT_EQ(ibv_query_port(context, limits.phys_port_cnt + 1, &unused), EINVAL);
}

TEST_F(Query, BothDeviceQueriesAgree) {
  ibv_device_attr_ex extended{};
  Must(ibv_query_device_ex(context, nullptr, &extended));
  EXPECT_EQ(std::memcmp(&extended.orig_attr, &limits, offsetof(ibv_device_attr, phys_port_cnt)), 0);
  EXPECT_EQ(static_cast<unsigned>(extended.device_cap_flags_ex), limits.device_cap_flags);
  EXPECT_EQ(limits.node_guid, ibv_get_device_guid(context->device));
  EXPECT_NE(limits.node_guid, 0u);
}

TEST_F(Query, TheDefaultPartitionKeyIsFirst) {
  __be16 key = 0;
  Must(ibv_query_pkey(context, kPort, 0, &key));
  EXPECT_EQ(key, 0xffff);
  EXPECT_EQ(ibv_get_pkey_index(context, kPort, key), 0);
  EXPECT_NE(ibv_query_pkey(context, kPort, port.pkey_tbl_len, &key), 0);
}

TEST_F(Query, TheThreeGidQueriesAgree) {
  const auto query_entry = OPTIONAL_VERB(_ibv_query_gid_ex);
  const auto query_table = OPTIONAL_VERB(_ibv_query_gid_table);
  SKIP_UNLESS(query_entry != nullptr, "a newer libibverbs");
  std::vector<ibv_gid_entry> table(port.gid_tbl_len * limits.phys_port_cnt);
  const ssize_t count = query_table(context, table.data(), table.size(), 0, sizeof table[0]);
  ASSERT_GE(count, 2);
  size_t row = 0;
  ibv_gid_entry entry{};
  for (int index = 0; index < port.gid_tbl_len; ++index) {
    ibv_gid plain{};
    Must(ibv_query_gid(context, kPort, index, &plain));
    const bool empty = plain.global.subnet_prefix == 0 && plain.global.interface_id == 0;
    EXPECT_EQ(query_entry(context, kPort, index, &entry, 0, sizeof entry), empty ? ENODATA : 0);
    if (empty) continue;
    EXPECT_EQ(std::memcmp(&entry.gid, &plain, sizeof plain), 0);
    EXPECT_EQ(std::memcmp(&entry, &table[row++], sizeof entry), 0);
  }
  Must(query_entry(context, kPort, gid_index, &entry, 0, sizeof entry));
  EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
  EXPECT_NE(query_entry(context, kPort, port.gid_tbl_len, &entry, 0, sizeof entry), 0);
  EXPECT_LT(query_table(context, table.data(), count - 1, 0, sizeof table[0]), 0);
}

TEST_F(Query, PromisesNoOrderWithinAMessage) {
  const auto in_order = OPTIONAL_VERB(ibv_query_qp_data_in_order);
  SKIP_UNLESS(in_order != nullptr, "a newer libibverbs");
  const Peer peer = Connected().a;
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ}) {
    EXPECT_EQ(in_order(peer.qp, opcode, 0), 0);
  }
}

TEST_F(Query, WhatIsNotAdvertisedIsRefusedAsUnsupported) {
  SKIP_UNLESS(!Has(IBV_DEVICE_MANAGED_FLOW_STEERING), "a device without Ethernet features");
  const auto [a, b] = Connected();
  const auto error_of = [](const void* made) { return made == nullptr ? errno : 0; };
  ibv_flow_attr flow{.size = sizeof flow, .port = kPort};
  ibv_wq_init_attr queue{.max_wr = 1, .max_sge = 1, .pd = pd, .cq = a.cq};
  ibv_counters_init_attr counters{};
  ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {1, 1}};
  ibv_qp_rate_limit_attr rate{.rate_limit = 1000};
  EXPECT_EQ(ErrnoOf(CreateQp({.type = IBV_QPT_RAW_PACKET, .cq = a.cq})), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_create_flow(a.qp, &flow)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_create_wq(context, &queue)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_create_counters(context, &counters)), EOPNOTSUPP);
  EXPECT_EQ(ibv_modify_cq(a.cq, &moderation), EOPNOTSUPP);
  EXPECT_EQ(ibv_modify_qp_rate_limit(a.qp, &rate), EOPNOTSUPP);
}

using Lifetime = VerbsTest;

TEST_F(Lifetime, EachKindOfObjectKeepsItsProtectionDomainBusy) {
  ibv_cq* cq = MakeCq();
  ibv_ah_attr route = Destination{gid_index, gid}.AddressVector();
  const std::vector<std::function<void*(ibv_pd*)>> makers = {
      [&](ibv_pd* domain) { return MakeRegion(0, domain).mr; },
      [&](ibv_pd* domain) { return Own(CreateQp({.pd = domain, .cq = cq})); },
      [&](ibv_pd* domain) {
        return MakeSrq({1, 1}, domain);
      },
      [&](ibv_pd* domain) { return Own(ibv_create_ah(domain, &route)); },
      [&](ibv_pd* domain) { return Own(ibv_alloc_mw(domain, IBV_MW_TYPE_1)); }};
  for (const auto& make : makers) {
    ibv_pd* domain = Own(ibv_alloc_pd(context));
    void* object = make(domain);
    EXPECT_EQ(Release(domain), EBUSY);
    Must(Release(object));
    EXPECT_EQ(Release(domain), 0);
  }
}

TEST_F(Lifetime, ARefusedDestroyLeavesTheObjectWorking) {
  const auto [a, b] = Connected();
  EXPECT_EQ(Release(a.cq), EBUSY);
  EXPECT_EQ(Release(pd), EBUSY);
  ExpectDelivery(a, b);
}

// Calls `verb` while the object has a handle that the device never gave out.
int WithUnknownHandle(auto* object, const std::function<int()>& verb) {
  const uint32_t handle = std::exchange(object->handle, 0x7eadbeef);
  const int error = verb();
  object->handle = handle;
  return error;
}

int DestroyUnknown(auto* object) {
  return WithUnknownHandle(object, [&] { return Destroy(object); });
}

TEST_F(Lifetime, AnUnknownHandleCannotBeDestroyed) {
  EXPECT_EQ(DestroyUnknown(Own(ibv_alloc_pd(context))), ENOENT);
  EXPECT_EQ(DestroyUnknown(MakeRegion().mr), ENOENT);
  EXPECT_EQ(DestroyUnknown(Own(ibv_alloc_mw(pd, IBV_MW_TYPE_1))), ENOENT);
  EXPECT_EQ(DestroyUnknown(MakeCq()), ENOENT);
  EXPECT_EQ(DestroyUnknown(MakeSrq()), ENOENT);
  EXPECT_EQ(DestroyUnknown(MakePeer().qp), ENOENT);
  EXPECT_EQ(DestroyUnknown(MakeAh(gid)), ENOENT);
}

// Older kernels answer EINVAL, and newer ones ENOENT.
testing::AssertionResult RefusesUnknown(auto* object, const std::function<int()>& verb) {
  const int error = WithUnknownHandle(object, verb);
  return testing::AssertionResult(error == EINVAL || error == ENOENT) << "errno " << error;
}

TEST_F(Lifetime, AnUnknownHandleCannotBeUsed) {
  const Peer peer = MakePeer();
  ibv_srq* srq = MakeSrq();
  ibv_srq_init_attr srq_attr{.attr = {1, 1}};
  ibv_ah_attr route = To(peer).AddressVector();
  const auto create_qp = [&] { return ErrnoOf(CreateQp({.cq = peer.cq, .srq = srq})); };
  EXPECT_TRUE(RefusesUnknown(pd, create_qp));
  EXPECT_TRUE(RefusesUnknown(peer.cq, create_qp));
  EXPECT_TRUE(RefusesUnknown(srq, create_qp));
  EXPECT_TRUE(RefusesUnknown(pd, [&] { return ErrnoOf(ibv_reg_mr(pd, &route, 1, 0)); }));
  EXPECT_TRUE(RefusesUnknown(pd, [&] { return ErrnoOf(ibv_alloc_mw(pd, IBV_MW_TYPE_1)); }));
  EXPECT_TRUE(RefusesUnknown(pd, [&] { return ErrnoOf(ibv_create_srq(pd, &srq_attr)); }));
  EXPECT_TRUE(RefusesUnknown(pd, [&] { return ErrnoOf(ibv_create_ah(pd, &route)); }));
  EXPECT_TRUE(RefusesUnknown(peer.qp, [&] { return peer.MoveTo(IBV_QPS_RESET); }));
  EXPECT_TRUE(RefusesUnknown(peer.cq, [&] { return ibv_resize_cq(peer.cq, 9); }));
  EXPECT_TRUE(RefusesUnknown(srq, [&] { return ibv_query_srq(srq, &srq_attr.attr); }));
}

TEST_F(Lifetime, ClosingAContextEndsWhatItStillHolds) {
  const Peer a = MakePeer();
  const Bytes memory = Allocate(kPage);
  ibv_context* doomed = OpenDevice(context->device->name);
  ibv_pd* domain = ibv_alloc_pd(doomed);
  ibv_cq* cq = ibv_create_cq(doomed, 1, nullptr, nullptr, 0);
  ibv_qp_init_attr attr{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  const Peer b{{ibv_reg_mr(domain, memory.data(), kPage, kFullAccess), memory},
               ibv_create_qp(domain, &attr)};
  Connect(a, b, {.timeout = 12, .retry_count = 2});
  const Request write = Write(a.At(0, 8), b.Remote());
  EXPECT_EQ(a.Run(write), IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_close_device(doomed), 0);
  EXPECT_EQ(a.Run(write), IBV_WC_RETRY_EXC_ERR);
}

class TwoDevices : public VerbsTest {
 protected:
  void SetUp() override {
    ibv_device** devices = ibv_get_device_list(nullptr);
    std::string name;
    for (ibv_device** device = devices; *device != nullptr && name.empty(); ++device) {
      if (std::strcmp((*device)->name, context->device->name) != 0) name = (*device)->name;
    }
    ibv_free_device_list(devices);
    SKIP_UNLESS(!name.empty(), "a second device");
    second_ = std::make_unique<Device>(name);
  }

  Pair Across(ibv_qp_type type, const QpOptions& options = {}) {
    const Pair pair{MakePeer({.type = type}), second_->MakePeer({.type = type})};
    Must(BringUp(pair.a.qp, second_->To(pair.b), options));
    Must(BringUp(pair.b.qp, To(pair.a), options));
    return pair;
  }

  std::unique_ptr<Device> second_;
};

TEST_F(TwoDevices, HaveTheirOwnAddressesAndReachEachOther) {
  EXPECT_NE(limits.node_guid, second_->limits.node_guid);
  EXPECT_NE(gid.global.interface_id, second_->gid.global.interface_id);
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    const auto [a, b] = Across(type);
    ExpectDelivery(a, b);
    ExpectDelivery(b, a);
  }
  const auto [a, b] = Across(IBV_QPT_UD);
  Must(b.Receive(b.At(0, 100)));
  Must(a.Post(Send(a.At(0, 8)).To(MakeAh(second_->gid), b.qp->qp_num)));
  EXPECT_EQ(b.Poll().src_qp, a.qp->qp_num);
}

TEST_F(TwoDevices, ShareNoKeys) {
  const auto [a, b] = Across(IBV_QPT_RC);
  EXPECT_EQ(a.Run(Write(a.At(0, 8), a.Remote(8))), IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(a.Untouched() && b.Untouched());
}

TEST_F(TwoDevices, AQpIsNotFoundAtTheOtherDevicesAddress) {
  const Peer a = MakePeer();
  const Peer b = MakePeer();
  Must(BringUp(a.qp, {gid_index, second_->gid, b.qp->qp_num}, kImpatient));
  Must(BringUp(b.qp, To(a), {}));
  EXPECT_EQ(a.Run(Write(a.At(0, 8), b.Remote())), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(b.Untouched());
}

using SizeLimit = VerbsTest;

TEST_F(SizeLimit, QueuesCanBeAsLargeAsReportedAndNoLarger) {
  ibv_cq* cq = MakeCq();
  for (const uint32_t excess : {0, 1}) {
    const uint32_t depth = limits.max_qp_wr + excess;
    const uint32_t pieces = limits.max_sge + excess;
    const int error = excess == 0 ? 0 : EINVAL;
    for (const ibv_qp_cap cap : {ibv_qp_cap{depth, 1, 1, 1}, ibv_qp_cap{1, depth, 1, 1},
                                 ibv_qp_cap{1, 1, pieces, 1}, ibv_qp_cap{1, 1, 1, pieces}}) {
      EXPECT_EQ(ErrnoOf(CreateQp({.cap = cap, .cq = cq})), error);
    }
    for (const ibv_srq_attr size : {ibv_srq_attr{limits.max_srq_wr + excess, 1},
                                    ibv_srq_attr{1, limits.max_srq_sge + excess}}) {
      ibv_srq_init_attr attr{.attr = size};
      EXPECT_EQ(ErrnoOf(ibv_create_srq(pd, &attr)), error);
    }
    EXPECT_EQ(ErrnoOf(ibv_create_cq(context, limits.max_cqe + excess, nullptr, nullptr, 0)), error);
  }
}

TEST_F(SizeLimit, TheDeepestQueuesHoldAllTheirWork) {
  const auto depth = static_cast<uint32_t>(limits.max_qp_wr);
  const auto [a, b] = Connected({}, {.cap = {depth, 0, 1, 0}, .cq = MakeCq(limits.max_qp_wr)},
                                {.cap = {0, depth, 0, 1}, .cq = MakeCq(limits.max_qp_wr)});
  for (uint32_t id = 0; id < depth; ++id) Must(b.Receive(b.At(0, 8), id));
  for (uint32_t id = 0; id < depth; ++id) Must(a.Post(Send(a.At(0, 8)).Id(id)));
  for (uint32_t id = 0; id < depth; ++id) {
    ASSERT_EQ(a.Poll().wr_id, id);
    ASSERT_EQ(b.Poll().wr_id, id);
  }
}

TEST_F(SizeLimit, TheLongestListsCarryData) {
  const auto count = static_cast<uint32_t>(limits.max_sge);
  const Shape shape{.cap = {1, 1, count, count}};
  const auto [a, b] = Connected({}, shape, shape);
  const auto list = [](const Peer& peer, uint32_t pieces) {
    Pieces made;
    for (uint32_t i = 0; i < pieces; ++i) made.push_back(peer.At(i * 99, 99));
    return made;
  };
  Must(b.Receive(list(b, count)));
  EXPECT_EQ(a.Run({IBV_WR_SEND, list(a, count)}), IBV_WC_SUCCESS);
  EXPECT_EQ(b.Copy(0, count * 99), a.Copy(0, count * 99));
  EXPECT_EQ(a.Run({IBV_WR_RDMA_READ, list(a, limits.max_sge_rd), b.Remote(kPeerBytes / 2)}),
            IBV_WC_SUCCESS);
  EXPECT_EQ(a.Copy(0, limits.max_sge_rd * 99), b.Copy(kPeerBytes / 2, limits.max_sge_rd * 99));
}

// Pitfall 14.
TEST_F(SizeLimit, TheInlineLimitIsFoundByTrialAndWorks) {
  ibv_cq* cq = MakeCq();
  uint32_t limit = 0;
  int error = 0;
  while ((error = ErrnoOf(CreateQp({.cap = {1, 1, 1, 1, limit + 32}, .cq = cq}))) == 0) {
    ASSERT_LT(limit += 32, kPeerBytes);
  }
  EXPECT_EQ(error, EINVAL);
  const auto [a, b] = Connected({.mtu = IBV_MTU_256}, {.cap = {1, 1, 1, 1, limit}});
  EXPECT_EQ(a.Run(Write(a.At(0, limit), b.Remote()).Flags(IBV_SEND_SIGNALED | IBV_SEND_INLINE)),
            IBV_WC_SUCCESS);
  EXPECT_EQ(b.Copy(0, limit), a.Copy(0, limit));
}

// These need the device to themselves.
class CountLimit : public VerbsTest {
 protected:
  template <typename Maker>
  void ExpectLimit(int limit, const Maker& make) {
    std::vector<Owned<std::remove_pointer_t<decltype(make())>>> objects;
    for (int count = 0; count < limit; ++count) {
      ASSERT_NE(objects.emplace_back(make()), nullptr) << count << ": " << std::strerror(errno);
    }
    EXPECT_EQ(ErrnoOf(make()), ENOMEM);
    objects.pop_back();
    EXPECT_EQ(ErrnoOf(make()), 0);
  }
};

TEST_F(CountLimit, ProtectionDomains) {
  ExpectLimit(limits.max_pd - 1, [&] { return ibv_alloc_pd(context); });
}

TEST_F(CountLimit, Regions) {
  const Bytes memory = Allocate(kPage);
  ExpectLimit(limits.max_mr, [&] { return ibv_reg_mr(pd, memory.data(), 1, 0); });
}

TEST_F(CountLimit, Windows) {
  ExpectLimit(limits.max_mw, [&] { return ibv_alloc_mw(pd, IBV_MW_TYPE_1); });
}

TEST_F(CountLimit, CompletionQueues) {
  ExpectLimit(limits.max_cq, [&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); });
}

TEST_F(CountLimit, SharedReceiveQueues) {
  ibv_srq_init_attr attr{.attr = {1, 1}};
  ExpectLimit(limits.max_srq, [&] { return ibv_create_srq(pd, &attr); });
}

TEST_F(CountLimit, AddressHandles) {
  ibv_ah_attr route = Destination{gid_index, gid}.AddressVector();
  ExpectLimit(limits.max_ah, [&] { return ibv_create_ah(pd, &route); });
}

TEST_F(CountLimit, QueuePairs) {
  ibv_cq* cq = MakeCq();
  ExpectLimit(limits.max_qp, [&] { return CreateQp({.cap = {1, 1, 1, 1}, .cq = cq}); });
}

}  // namespace
}  // namespace uroce::tests

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/pkt_sched.h>

#include <deque>

#include "pmd/ipc/os/clock.h"
#include "pmd/net/interface_network.h"
#include "pmd/net/ip_host.h"

namespace uroce::pmd {
namespace {

using roce::Gid;
using testing::ElementsAre;
using testing::HasSubstr;
using Frame = std::vector<uint8_t>;

Gid Ip(const char* text) { return Gid::Parse(text).value(); }

constexpr roce::Mac kMacA = {2, 0, 0, 0, 0, 0xA};
constexpr roce::Mac kMacB = {2, 0, 0, 0, 0, 0xB};

Subnets SubnetsOf(const roce::Mac& mac, const Settings& settings) {
  Subnets subnets = Subnets::Parse(settings).value();
  subnets.AddLinkLocal(mac);
  return subnets;
}

TEST(InterfaceGidsTest, AreLinkLocalThenIpv4ThenIpv6WithVlansAndNoOthers) {
  const std::vector<Interface> all = {
      {.index = 1, .loopback = true, .addresses = {Ip("127.0.0.1")}},
      {.index = 2, .vlan_parent = 3, .vlan = 5, .addresses = {Ip("10.0.5.1")}},
      {.index = 3, .mac = kMacA, .addresses = {Ip("fd00::1"), Ip("10.0.0.1")}},
      {.index = 4, .addresses = {Ip("10.9.9.9")}}};
  std::vector<std::string> gids;
  for (const GidEntry& entry : GidsOf(WithVlans(all, 3))) {
    gids.push_back(entry.gid.ToString() + "%" + std::to_string(entry.interface_index));
  }
  EXPECT_THAT(gids, ElementsAre("fe80::ff:fe00:a%3", "10.0.0.1%3", "10.0.5.1%2", "fd00::1%3"));
}

template <typename T>
std::string BytesIn(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Attribute(uint16_t type, const std::string& value) {
  std::string bytes =
      BytesIn(rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), type}) + value;
  bytes.resize(RTA_ALIGN(bytes.size()));
  return bytes;
}

Frame AsFrame(const std::string& bytes) { return {bytes.begin(), bytes.end()}; }

TEST(ServiceLevelTest, ATypeOfServiceHasTheKernelsPriority) {
  std::vector<int> priorities;
  for (const uint8_t tos : std::initializer_list<uint8_t>{0x00, 0x08, 0x10, 0x18, 106, 0xE7})
    priorities.push_back(SocketPriorityOf(tos));
  EXPECT_THAT(priorities, ElementsAre(0, 2, 6, 4, 2, 0));
}

TEST(ServiceLevelTest, AVlanInterfaceHasAnEgressMap) {
  std::string map;
  for (const ifla_vlan_qos_mapping entry : {ifla_vlan_qos_mapping{2, 3}, {6, 5}, {1000, 1}}) {
    map += Attribute(IFLA_VLAN_QOS_MAPPING, BytesIn(entry));
  }
  const std::string vlan = Attribute(IFLA_INFO_KIND, "vlan") +
                           Attribute(IFLA_INFO_DATA, Attribute(IFLA_VLAN_EGRESS_QOS, map));
  EXPECT_THAT(
      ParseInterface(AsFrame(BytesIn(ifinfomsg{}) + Attribute(IFLA_LINKINFO, vlan))).egress_map,
      ElementsAre(0, 0, 3, 0, 0, 0, 5, 0));
}

TEST(ServiceLevelTest, OnlyMqprioGivesTrafficClasses) {
  const auto classes = [](const char* kind) {
    const tc_mqprio_qopt options{.num_tc = 2, .prio_tc_map = {0, 0, 1}};
    return ParseTrafficClasses(AsFrame(BytesIn(tcmsg{}) + Attribute(TCA_KIND, kind) +
                                       Attribute(TCA_OPTIONS, BytesIn(options))));
  };
  EXPECT_EQ(classes("mqprio"), (PriorityMap{0, 0, 1}));
  EXPECT_EQ(classes("prio"), std::nullopt);
}

TEST(InterfaceGidsTest, StartWithTheLinkLocalAddressThatTheKernelAnswersFor) {
  const Interface interface {
    .mac = kMacA, .addresses = { Ip("10.0.0.1"), Ip("fe80::1234") }
  };
  EXPECT_EQ(GidsOf({&interface, 1}).front().gid, Ip("fe80::1234"));
}

TEST(SubnetsTest, TakesTheLongestPrefixAndThenTheGateway) {
  const Subnets subnets = SubnetsOf(
      kMacA,
      {.ips = {"fd00::1/64", "10.0.0.1/8", "10.1.0.1/17,vlan=7"}, .gateways = {"10.1.0.254"}});
  EXPECT_EQ(subnets.all()[0].address, Gid::LinkLocalOf(kMacA));
  EXPECT_EQ(subnets.all()[1].address, Ip("10.0.0.1"));
  EXPECT_EQ(subnets.NextHop(Ip("10.1.127.9"), {})->subnet->vlan, 7);
  EXPECT_EQ(subnets.NextHop(Ip("10.1.128.9"), {})->subnet->vlan, roce::kNoVlan);
  EXPECT_EQ(subnets.NextHop(Ip("192.0.2.1"), {})->address, Ip("10.1.0.254"));
  EXPECT_FALSE(subnets.NextHop(Ip("fd01::1"), {}));
  EXPECT_FALSE(subnets.NextHop(Ip("127.0.0.1"), {}));
}

TEST(SubnetsTest, NamesWhatIsWrong) {
  const auto refusal = [](const Settings& settings) {
    return Subnets::Parse(settings).status().ToString();
  };
  for (const char* ip : {"10.0.0.1", "10.0.0.1/33", "224.0.0.1/4", "10.0.0.1/8,vlan=4095",
                         "10.0.0.1/8,vlan=0", "10.0.0.1/8,lan=1", "::/0"}) {
    EXPECT_THAT(refusal({.ips = {ip}}), HasSubstr(std::string("--ip ") + ip + ": give"));
  }
  EXPECT_THAT(refusal({.ips = {"10.0.0.1/8", "10.0.0.1/9"}}), HasSubstr("twice"));
  EXPECT_THAT(refusal({.ips = std::vector<std::string>(kGidTableLength)}), HasSubstr("at most 31"));
  EXPECT_THAT(refusal({.ips = {"10.0.0.1/8"}, .gateways = {"11.0.0.1"}}), HasSubstr("subnet"));
  EXPECT_THAT(refusal({.ips = {"10.0.0.1/8"}, .gateways = {"10.0.0.2", "10.0.0.3"}}),
              HasSubstr("at most one"));
}

class IpHostTest : public testing::Test {
 protected:
  // Hands the oldest frame on the wire to a host.
  void Deliver(IpHost& host) {
    ASSERT_FALSE(wire_.empty());
    const Frame frame = wire_.front();
    wire_.pop_front();
    host.Receive(now_, EthernetFrame::Parse(frame).value());
  }

  roce::Time now_{};
  std::deque<Frame> wire_;
  IpHost::Send send_ = [this](roce::Bytes frame) {
    wire_.emplace_back(frame.begin(), frame.end());
  };
  Subnets subnets_a_ = SubnetsOf(kMacA, {.ips = {"10.0.0.1/16", "fd00::1/64,vlan=5"}});
  Subnets subnets_b_ = SubnetsOf(kMacB, {.ips = {"10.0.0.2/16", "fd00::2/64,vlan=5"}});
  IpHost a_{kMacA, subnets_a_, send_};
  IpHost b_{kMacB, subnets_b_, send_};
};

TEST_F(IpHostTest, LearnsNeighboursAndForgetsThem) {
  for (const Neighbour& b :
       {Neighbour{roce::kNoVlan, Ip("10.0.0.2")}, Neighbour{5, Ip("fd00::2")}}) {
    a_.Solicit(b);
    Deliver(b_);
    Deliver(a_);
    EXPECT_EQ(a_.Find(now_ + IpHost::kNeighbourLifetime, b), kMacB);
    EXPECT_EQ(a_.Find(now_ + IpHost::kNeighbourLifetime * 2, b), std::nullopt);
  }
}

TEST_F(IpHostTest, IgnoresOtherAddressesAndOtherVlans) {
  a_.Solicit({roce::kNoVlan, Ip("10.0.0.3")});
  a_.Solicit({6, Ip("10.0.0.2")});
  a_.Solicit({roce::kNoVlan, Ip("fd00::2")});
  for (int i = 0; i < 3; ++i) Deliver(b_);
  EXPECT_TRUE(wire_.empty());
}

TEST_F(IpHostTest, IgnoresASolicitationThatIsCutShortOrDamaged) {
  a_.Solicit({5, Ip("fd00::2")});
  const Frame whole = wire_.front();
  constexpr size_t kIp = roce::kEthernetBytes + roce::kVlanBytes;
  for (size_t at = kIp + 4; at < whole.size(); ++at) {
    wire_ = {Frame(whole.data(), &whole[at]), whole};
    wire_.back()[at] ^= 0x10;
    Deliver(b_);
    Deliver(b_);
    EXPECT_TRUE(wire_.empty()) << "byte " << at;
  }
}

TEST_F(IpHostTest, ForgetsTheOldestNeighbourWhenFull) {
  const auto sender = [](size_t i) { return Gid::FromIpv4(0x0A000100 + static_cast<uint32_t>(i)); };
  a_.Solicit({roce::kNoVlan, Ip("10.0.0.2")});
  Frame request = wire_.front();
  for (size_t i = 0; i <= IpHost::kMaxNeighbours; ++i, now_ += std::chrono::microseconds(1)) {
    roce::Store32(&request[28], sender(i).ipv4());
    wire_ = {request};
    Deliver(b_);
  }
  EXPECT_EQ(b_.Find(now_, {roce::kNoVlan, sender(0)}), std::nullopt);
  EXPECT_EQ(b_.Find(now_, {roce::kNoVlan, sender(1)}), kMacA);
}

TEST(NeighbourQueueTest, AsksOnceForManyRoutesAndRefusesTooMany) {
  EventLoop loop;
  std::optional<roce::Mac> answer;
  int solicitations = 0;
  NeighbourQueue queue(
      loop, [&](const Neighbour&) { return answer; }, [&](const Neighbour&) { ++solicitations; });
  std::map<int, size_t> results;
  for (size_t i = 0; i <= NeighbourQueue::kMaxWaiting; ++i) {
    queue.Complete({}, {}, [&](int error, const Route& route) {
      ++results[error];
      EXPECT_EQ(route.envelope.destination_mac == kMacB, error == 0);
    });
  }
  loop.RunOnce(Now());
  answer = kMacB;
  queue.CheckSoon();
  loop.RunOnce(Now());
  EXPECT_EQ(solicitations, 1);
  EXPECT_EQ(results, (std::map<int, size_t>{{0, NeighbourQueue::kMaxWaiting}, {ENOBUFS, 1}}));
}

}  // namespace
}  // namespace uroce::pmd

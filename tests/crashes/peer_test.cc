// What a process sees of a peer that goes in the middle of something.

#include <unistd.h>

#include <csignal>

#include "tests/crashes/support.h"
#include "tests/rdma_cm/support.h"

namespace uroce::tests {
namespace {

class LostPeer : public VerbsTest {
 protected:
  struct Card {
    uint32_t number;
    Target target;
    std::atomic<bool> ready;
  };

  // In a child.
  void Show(uint32_t number, Target target = {}) const {
    card_.number = number;
    card_.target = target;
    card_.ready = true;
  }
  void AwaitCard() const {
    if (!Eventually([this] { return card_.ready.load(); })) throw std::runtime_error("no child");
  }

  // Connects to a child that calls `leave` once it has been written to, and writes until that
  // fails.
  void ExpectRetriesToRunOut(const std::function<int()>& leave) {
    const Peer a = MakePeer();
    const Destination parent = To(a);
    const Child child([&] {
      Device own;
      const Peer b = own.MakePeer();
      Must(BringUp(b.qp, parent, {}));
      Show(b.qp->qp_num, b.Remote());
      Eventually([&] { return std::atomic_ref(b.Word(0)) == 42; });
      return leave();
    });
    AwaitCard();
    Must(BringUp(a.qp, {gid_index, gid, card_.number}, kImpatient));
    a.Word(0) = 42;
    const Request write = Write(a.At(0, 8), card_.target);
    ibv_wc_status status = a.Run(write);
    EXPECT_EQ(status, IBV_WC_SUCCESS);
    Eventually([&] { return (status = a.Run(write)) != IBV_WC_SUCCESS; });
    EXPECT_EQ(status, IBV_WC_RETRY_EXC_ERR);
  }

  const Pages shared_{kPage, Pages::kSharedWithChildren};
  Card& card_ = *shared_.As<Card>();
};

TEST_F(LostPeer, ExecutesAnotherProgram) {
  ExpectRetriesToRunOut([] { return execlp("sleep", "sleep", "60", nullptr); });
}

TEST_F(LostPeer, ClosesItsDescriptors) {
  ExpectRetriesToRunOut([] {
    closefrom(STDERR_FILENO + 1);
    return pause();
  });
}

TEST_F(LostPeer, LeavesAForkedChildBehind) {
  std::array<int, 2> lifeline{};
  ASSERT_EQ(pipe(lifeline.data()), 0);
  ExpectRetriesToRunOut([&] {
    if (fork() != 0) return raise(SIGKILL);
    close(lifeline[1]);
    char byte = 0;
    _exit(static_cast<int>(read(lifeline[0], &byte, 1)));
  });
  for (const int fd : lifeline) close(fd);
}

TEST_F(LostPeer, DiesWithAnXrcTargetOnLoan) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  const int domain_file = fileno(file.get());
  Child borrower([&] {
    Device own;
    const Region region = own.MakeRegion();
    ibv_xrcd* domain = OpenXrcDomain(own.context, domain_file);
    uint32_t number = 0;
    Must(ibv_get_srq_num(CreateXrcSrq(domain, own.pd, own.MakeCq(), {kDepth, 1}), &number));
    Show(number, region.Remote());
    return pause();
  });
  ibv_xrcd* domain = Own(OpenXrcDomain(context, domain_file));
  const Peer sender = MakePeer({.type = IBV_QPT_XRC_SEND});
  const Peer target{MakeRegion(), Own(CreateXrcTarget(context, domain)), MakeCq()};
  ibv_srq* srq = Own(CreateXrcSrq(domain, pd, target.cq, {kDepth, 1}));
  Connect(sender, target, {.timeout = 18});
  AwaitCard();
  Request to_borrower = Write(sender.At(0, 5000), card_.target);
  to_borrower.wr.qp_type.xrc.remote_srqn = card_.number;
  ASSERT_EQ(sender.Run(to_borrower), IBV_WC_SUCCESS);

  borrower.Stop();
  Must(PostToSrq(srq, {target.At(0, 5000)}));
  Must(sender.Post(Send(sender.At(0, 5000)).ToSrq(srq)));
  EXPECT_TRUE(sender.StaysQuiet()) << "the stopped process has the target";
  borrower.Signal(SIGKILL);
  EXPECT_EQ(sender.Poll().status, IBV_WC_SUCCESS);
  EXPECT_EQ(target.Poll().status, IBV_WC_SUCCESS);
  EXPECT_EQ(target.Copy(0, 5000), sender.Copy(0, 5000));
  EXPECT_EQ(sender.Run(to_borrower), IBV_WC_REM_INV_REQ_ERR);
}

// A server that is killed with the request unread, read, or accepted.
class LostServer : public LostPeer, public testing::WithParamInterface<int> {};

TEST_P(LostServer, EndsTheHandshakeAndFreesItsPort) {
  Child server([&] {
    const cm::Channel own;
    const cm::Id listener = own.Listen({"127.0.0.1", 0});
    Show(cm::AddressOf(listener).port());
    own.AwaitEvent();
    rdma_cm_id* id = GetParam() >= 1 ? own.Next().id : nullptr;
    rdma_conn_param answer{.qp_num = 0xABCDEF};
    if (GetParam() >= 2) cm::Check(rdma_accept(id, &answer), "rdma_accept");
    return raise(SIGKILL);
  });
  AwaitCard();
  const cm::Address address("127.0.0.1", static_cast<uint16_t>(card_.number));
  const cm::Channel channel;
  const cm::Id id = channel.Resolve(address);
  rdma_conn_param offer{.qp_num = 0xABCDEE};
  ASSERT_EQ(rdma_connect(id.get(), &offer), 0);
  ASSERT_EQ(server.Wait(), 128 + SIGKILL);
  if (GetParam() >= 2) channel.Expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  EXPECT_EQ(channel.Next().event, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rdma_bind_addr(channel.NewId().get(), address.get()), 0);
}

INSTANTIATE_TEST_SUITE_P(Steps, LostServer, testing::Range(0, 3));

TEST_F(LostPeer, DiesBeforeItHasConfirmedTheReply) {
  const cm::Channel channel;
  const cm::Id listener = channel.Listen({"127.0.0.1", 0});
  const Child client([&] {
    const cm::Channel own;
    const cm::Id id = own.Resolve(cm::AddressOf(listener));
    rdma_conn_param offer{.qp_num = 0xABCDEF};
    cm::Check(rdma_connect(id.get(), &offer), "rdma_connect");
    own.AwaitEvent();
    return raise(SIGKILL);
  });
  const cm::Id id(channel.Expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  rdma_conn_param answer{.qp_num = 0xABCDEE};
  ASSERT_EQ(rdma_accept(id.get(), &answer), 0);
  EXPECT_EQ(channel.Next().event, RDMA_CM_EVENT_REJECTED);
}

}  // namespace
}  // namespace uroce::tests

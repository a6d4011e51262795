#include "tests/verbs/fixture.h"

#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <thread>

void PrintTo(ibv_wc_status status, std::ostream* out) { *out << ibv_wc_status_str(status); }
void PrintTo(ibv_event_type type, std::ostream* out) { *out << ibv_event_type_str(type); }

namespace uroce::tests {
namespace {

using Clock = std::chrono::steady_clock;

const char* Setting(const char* name, const char* fallback) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : fallback;
}

ibv_recv_wr ReceiveInto(Pieces& pieces, uint64_t id) {
  return {.wr_id = id, .sg_list = pieces.data(), .num_sge = static_cast<int>(pieces.size())};
}

}  // namespace

Request::Request(ibv_wr_opcode opcode, Pieces local, Target target) : pieces(std::move(local)) {
  wr.opcode = opcode;
  wr.send_flags = IBV_SEND_SIGNALED;
  SetRemote(wr, target.address, target.rkey);
}

Request Request::Id(uint64_t id) const {
  Request copy = *this;
  copy.wr.wr_id = id;
  return copy;
}

Request Request::Flags(unsigned flags) const {
  Request copy = *this;
  copy.wr.send_flags = flags;
  return copy;
}

Request Request::Immediate(uint32_t value) const {
  Request copy = *this;
  copy.wr.imm_data = value;
  return copy;
}

Request Request::ToSrq(ibv_srq* srq) const {
  Request copy = *this;
  Must(ibv_get_srq_num(srq, &copy.wr.qp_type.xrc.remote_srqn));
  return copy;
}

Request Request::To(ibv_ah* ah, uint32_t qp_number, uint32_t qkey) const {
  Request copy = *this;
  copy.wr.wr.ud = {ah, qp_number, qkey};
  return copy;
}

Request Send(ibv_sge local) { return {IBV_WR_SEND, {local}}; }
Request Write(ibv_sge local, Target target) { return {IBV_WR_RDMA_WRITE, {local}, target}; }
Request Read(ibv_sge local, Target target) { return {IBV_WR_RDMA_READ, {local}, target}; }

Request FetchAdd(ibv_sge local, Target target, uint64_t addend) {
  Request request(IBV_WR_ATOMIC_FETCH_AND_ADD, {local}, target);
  request.wr.wr.atomic.compare_add = addend;
  return request;
}

Request CompareSwap(ibv_sge local, Target target, uint64_t compare, uint64_t swap) {
  Request request(IBV_WR_ATOMIC_CMP_AND_SWP, {local}, target);
  request.wr.wr.atomic.compare_add = compare;
  request.wr.wr.atomic.swap = swap;
  return request;
}

ibv_sge Region::At(int64_t offset, size_t length) const {
  return {AddressOf(memory.data()) + offset, static_cast<uint32_t>(length), mr->lkey};
}

Target Region::Remote(int64_t offset) const {
  return {AddressOf(memory.data()) + offset, mr->rkey};
}

std::vector<uint8_t> Region::Copy(size_t offset, size_t length) const {
  return {memory.data() + offset, memory.data() + offset + length};
}

uint64_t& Region::Word(size_t offset) const {
  return *reinterpret_cast<uint64_t*>(&memory[offset]);
}

int Peer::Post(Request request) const {
  request.wr.sg_list = request.pieces.data();
  request.wr.num_sge = static_cast<int>(request.pieces.size());
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(qp, &request.wr, &refused);
  EXPECT_TRUE(error == 0 || refused == &request.wr) << "bad_wr is not the refused request";
  return error;
}

int Peer::Receive(Pieces pieces, uint64_t id) const {
  ibv_recv_wr receive = ReceiveInto(pieces, id);
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_recv(qp, &receive, &refused);
  EXPECT_TRUE(error == 0 || refused == &receive) << "bad_wr is not the refused receive";
  return error;
}

int PostToSrq(ibv_srq* srq, Pieces pieces, uint64_t id) {
  ibv_recv_wr receive = ReceiveInto(pieces, id);
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_srq_recv(srq, &receive, &refused);
  EXPECT_TRUE(error == 0 || refused == &receive) << "bad_wr is not the refused receive";
  return error;
}

int Peer::MoveTo(ibv_qp_state state) const {
  return Transition{{.qp_state = state}, IBV_QP_STATE}.ApplyTo(qp);
}

ibv_wc_status Peer::Run(const Request& request) const {
  Must(Post(request));
  return Poll().status;
}

ibv_wc Peer::Poll() const {
  ibv_wc completion{};
  int polled = 0;
  Eventually([&] { return (polled = ibv_poll_cq(cq, 1, &completion)) != 0; });
  if (polled != 1) throw std::runtime_error("no completion came");
  return completion;
}

bool Peer::StaysQuiet() const {
  Pause();
  ibv_wc completion{};
  return ibv_poll_cq(cq, 1, &completion) == 0;
}

ibv_qp_attr Peer::Query() const {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  Must(ibv_query_qp(qp, &attr, (IBV_QP_DEST_QPN << 1) - 1, &init));
  return attr;
}

void Must(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category(), "a set-up step failed");
}

void ThrowErrno() { throw std::system_error(errno, std::generic_category(), "a verb gave null"); }

int PatienceMs() { return std::atoi(Setting("VERBS_TEST_PATIENCE_MS", "20000")); }

bool Eventually(const std::function<bool()>& condition) {
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(PatienceMs());
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(5)); }

bool Readable(int fd, int timeout_ms) {
  pollfd watched{.fd = fd, .events = POLLIN};
  return poll(&watched, 1, timeout_ms) == 1;
}

Device::Device() : Device(Setting("VERBS_TEST_DEVICE", "")) {}

Device::Device(std::string_view name)
    : context(OpenDevice(name)),
      gid_index(static_cast<uint8_t>(std::atoi(Setting("VERBS_TEST_GID", "1")))) {
  if (context == nullptr) throw std::runtime_error("no RDMA device: use `uroce run`");
  pd = Own(ibv_alloc_pd(Own(context)));
  Must(ibv_query_device(context, &limits));
  Must(ibv_query_port(context, kPort, &port));
  Must(ibv_query_gid(context, kPort, gid_index, &gid));
}

Device::~Device() {
  for (; !owned_.empty(); owned_.pop_back()) {
    EXPECT_EQ(owned_.back().destroy(owned_.back().pointer), 0) << "object " << owned_.size();
  }
}

int Device::Release(void* object) {
  const auto found = std::find_if(owned_.rbegin(), owned_.rend(),
                                  [&](const Object& owned) { return owned.pointer == object; });
  const int error = found->destroy(object);
  if (error == 0) owned_.erase(std::next(found).base());
  return error;
}

Bytes Device::Allocate(size_t size) { return pages_.emplace_back(size).bytes(); }

Region Device::MakeRegion(int access, ibv_pd* domain, size_t size) {
  static std::atomic<uint64_t> patterns = 0;
  Region region{.memory = Allocate(size), .pattern = ++patterns};
  FillPattern(region.memory, region.pattern);
  region.mr = Own(ibv_reg_mr(domain != nullptr ? domain : pd, region.memory.data(), size, access));
  return region;
}

ibv_cq* Device::MakeCq(int entries, ibv_comp_channel* channel) {
  return Own(ibv_create_cq(context, entries, this, channel, 0));
}

ibv_srq* Device::MakeSrq(ibv_srq_attr attr, ibv_pd* domain) {
  ibv_srq_init_attr init{.attr = attr};
  return Own(ibv_create_srq(domain != nullptr ? domain : pd, &init));
}

ibv_ah* Device::MakeAh(const ibv_gid& destination) {
  ibv_ah_attr attr = Destination{gid_index, destination}.AddressVector();
  return Own(ibv_create_ah(pd, &attr));
}

ibv_qp* Device::CreateQp(const Shape& shape) const {
  ibv_qp_init_attr_ex attr{.send_cq = shape.cq,
                           .recv_cq = shape.cq,
                           .srq = shape.srq,
                           .cap = shape.cap,
                           .qp_type = shape.type,
                           .sq_sig_all = shape.signal_all,
                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                           .pd = shape.pd != nullptr ? shape.pd : pd,
                           .send_ops_flags = shape.send_ops};
  if (shape.send_ops != 0) attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  return ibv_create_qp_ex(context, &attr);
}

Peer Device::MakePeer(Shape shape) {
  const Region region = MakeRegion(kFullAccess, shape.pd);
  if (shape.cq == nullptr) shape.cq = MakeCq();
  return {region, Own(CreateQp(shape)), shape.cq};
}

Pair Device::Connected(const QpOptions& options, const Shape& a, const Shape& b) {
  const Pair pair{MakePeer(a), MakePeer(b)};
  Connect(pair.a, pair.b, options);
  return pair;
}

void Device::Connect(const Peer& a, const Peer& b, const QpOptions& options) const {
  Must(BringUp(a.qp, To(b), options));
  Must(BringUp(b.qp, To(a), options));
}

ibv_async_event Device::NextEvent() const {
  if (!Readable(context->async_fd, PatienceMs())) throw std::runtime_error("no event came");
  ibv_async_event event{};
  if (ibv_get_async_event(context, &event) != 0) ThrowErrno();
  ibv_ack_async_event(&event);
  return event;
}

bool Device::NoEvent() const {
  Pause();
  return !Readable(context->async_fd);
}

bool Device::UsesIpv4() const {
  in6_addr address{};
  std::memcpy(&address, gid.raw, sizeof address);
  return IN6_IS_ADDR_V4MAPPED(&address);
}

void VerbsTest::ExpectEvent(ibv_event_type type, const void* object) const {
  const ibv_async_event event = NextEvent();
  EXPECT_EQ(event.event_type, type);
  EXPECT_EQ(static_cast<const void*>(event.element.qp), object);
}

void VerbsTest::ExpectFlushed(const Peer& peer, const std::vector<uint64_t>& ids) {
  for (const uint64_t id : ids) {
    const ibv_wc completion = peer.Poll();
    EXPECT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(completion.wr_id, id);
    EXPECT_EQ(completion.qp_num, peer.qp->qp_num);
  }
}

void VerbsTest::ExpectDelivery(const Peer& a, const Peer& b) {
  constexpr size_t kLength = 3000;
  std::ranges::fill(b.memory.first(kLength), 0);
  Must(b.Receive(b.At(0, kLength)));
  EXPECT_EQ(a.Run(Send(a.At(0, kLength))), IBV_WC_SUCCESS);
  EXPECT_EQ(b.Poll().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b.Copy(0, kLength), a.Copy(0, kLength));
}

ibv_wc_status VerbsTest::Attempt(const Request& request, const QpOptions& options) {
  ibv_cq* cq = MakeCq(1);
  const Peer a{{}, Own(CreateQp({.cq = cq})), cq};
  const Peer b{{}, Own(CreateQp({.cq = cq})), cq};
  Connect(a, b, options);
  const ibv_wc_status status = a.Run(request);
  Must(Release(a.qp));
  Must(Release(b.qp));
  return status;
}

}  // namespace uroce::tests

#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <list>
#include <optional>
#include <ostream>
#include <vector>

#include "tests/verbs/support/connection.h"
#include "tests/verbs/support/owned.h"
#include "tests/verbs/support/pages.h"

// Expected values come from the man pages, the kernel's checks and the InfiniBand specification.
// Where devices differ, a test takes uroce's choice, which docs/compatibility.md lists.
//
// VERBS_TEST_DEVICE and VERBS_TEST_GID choose the device (the first) and the GID index (1).
// VERBS_TEST_PATIENCE_MS is the longest wait for a completion or an event (20000).

void PrintTo(ibv_wc_status status, std::ostream* out);
void PrintTo(ibv_event_type type, std::ostream* out);

// Linking a new verb would keep the program from starting with an older libibverbs.
#define OPTIONAL_VERB(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

#define SKIP_UNLESS(condition, needed) \
  if (!(condition)) GTEST_SKIP() << "needs " << (needed)

namespace uroce::tests {

inline constexpr size_t kPeerBytes = 64 * 1024;
inline constexpr size_t kPage = 4096;
inline constexpr uint32_t kDepth = 16;
inline constexpr int kBindAccess = kFullAccess | IBV_ACCESS_MW_BIND;
// Gives up within milliseconds.
inline constexpr QpOptions kImpatient{.timeout = 6, .retry_count = 1};

using Pieces = std::vector<ibv_sge>;

// Memory as a remote request names it.
struct Target {
  uint64_t address = 0;
  uint32_t rkey = 0;
};

// A work request, signalled unless Flags says otherwise.
struct Request {
  Request(ibv_wr_opcode opcode, Pieces local, Target target = {});

  Request Id(uint64_t id) const;
  Request Flags(unsigned flags) const;
  Request Immediate(uint32_t value) const;  // Or the key to invalidate.
  Request ToSrq(ibv_srq* srq) const;
  Request To(ibv_ah* ah, uint32_t qp_number, uint32_t qkey = kQkey) const;

  ibv_send_wr wr{};
  Pieces pieces;
};

Request Send(ibv_sge local);
Request Write(ibv_sge local, Target target);
Request Read(ibv_sge local, Target target);
Request FetchAdd(ibv_sge local, Target target, uint64_t addend);
Request CompareSwap(ibv_sge local, Target target, uint64_t compare, uint64_t swap);

// Registered memory that starts with a pattern of its own.
struct Region {
  ibv_mr* mr = nullptr;
  Bytes memory;
  uint64_t pattern = 0;

  ibv_sge At(int64_t offset, size_t length) const;
  Target Remote(int64_t offset = 0) const;
  std::vector<uint8_t> Copy(size_t offset, size_t length) const;
  uint64_t& Word(size_t offset) const;
  bool Untouched() const { return !FindPatternMismatch(memory, pattern).has_value(); }
};

// A QP with one CQ and some memory.
struct Peer : Region {
  ibv_qp* qp = nullptr;
  ibv_cq* cq = nullptr;

  // These return 0 or an errno.
  int Post(Request request) const;
  int Receive(Pieces pieces, uint64_t id = 0) const;
  int Receive(ibv_sge piece, uint64_t id = 0) const { return Receive(Pieces{piece}, id); }
  int MoveTo(ibv_qp_state state) const;

  // Posts a request and waits for its status.
  ibv_wc_status Run(const Request& request) const;
  ibv_wc Poll() const;
  bool StaysQuiet() const;
  ibv_qp_attr Query() const;
  ibv_qp_state State() const { return Query().qp_state; }
};

struct Pair {
  Peer a;  // The requester, in most tests.
  Peer b;
};

// What a peer's QP is made with. Null members get a default.
struct Shape {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_qp_cap cap = {kDepth, kDepth, 4, 4, 64};
  ibv_pd* pd = nullptr;
  ibv_cq* cq = nullptr;
  ibv_srq* srq = nullptr;
  uint64_t send_ops = 0;  // If set, the QP has the ibv_wr_* interface.
  bool signal_all = false;
};

// Throws, which fails the test, unless a step of the set-up returned 0.
void Must(int error);
[[noreturn]] void ThrowErrno();
// A generous time.
int PatienceMs();
// Whether `condition` comes true within it.
bool Eventually(const std::function<bool()>& condition);
// Long enough for something that must not happen to show.
void Pause();
bool Readable(int fd, int timeout_ms = 0);
int PostToSrq(ibv_srq* srq, Pieces pieces, uint64_t id = 0);

// The errno of a verb that should have returned null, or 0 if it made an object.
int ErrnoOf(auto* made) {
  if (made == nullptr) return errno;
  Destroy(made);
  return 0;
}

// An open device. It destroys what it owns in reverse order, and expects that to succeed.
class Device {
 public:
  Device();
  explicit Device(std::string_view name);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device();

  template <typename T>
  T* Own(T* object) {
    if (object == nullptr) ThrowErrno();
    owned_.push_back({object, [](void* erased) { return Destroy(static_cast<T*>(erased)); }});
    return object;
  }
  // Destroys an object now. Returns 0 or an errno.
  int Release(void* object);

  Bytes Allocate(size_t size);
  Region MakeRegion(int access = kFullAccess, ibv_pd* domain = nullptr, size_t size = kPeerBytes);
  ibv_cq* MakeCq(int entries = 256, ibv_comp_channel* channel = nullptr);
  ibv_srq* MakeSrq(ibv_srq_attr attr = {kDepth, 2}, ibv_pd* domain = nullptr);
  ibv_ah* MakeAh(const ibv_gid& destination);
  // The bare verb: null on failure, and not owned.
  ibv_qp* CreateQp(const Shape& shape) const;
  // Its QP is in RESET.
  Peer MakePeer(Shape shape = {});
  // Both QPs are in RTS.
  Pair Connected(const QpOptions& options = {}, const Shape& a = {}, const Shape& b = {});
  Pair Connected(ibv_qp_type type) { return Connected({}, {.type = type}, {.type = type}); }

  Destination To(const Peer& peer) const { return {gid_index, gid, peer.qp->qp_num}; }
  void Connect(const Peer& a, const Peer& b, const QpOptions& options = {}) const;
  // Waits for an asynchronous event and acknowledges it.
  ibv_async_event NextEvent() const;
  bool NoEvent() const;
  bool Has(unsigned capability) const { return (limits.device_cap_flags & capability) != 0; }
  bool UsesIpv4() const;

  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_device_attr limits{};
  ibv_port_attr port{};
  uint8_t gid_index = 1;
  ibv_gid gid{};

 private:
  struct Object {
    void* pointer;
    int (*destroy)(void*);
  };

  std::list<Pages> pages_;
  std::vector<Object> owned_;
};

class VerbsTest : public testing::Test, public Device {
 protected:
  void ExpectEvent(ibv_event_type type, const void* object) const;
  // Expects flush errors with these ids, in this order.
  static void ExpectFlushed(const Peer& peer, const std::vector<uint64_t>& ids);
  // Expects that a send from `a` arrives whole at `b`.
  static void ExpectDelivery(const Peer& a, const Peer& b);
  // The status of one write, read or atomic on a new connection, as errors end a connection.
  ibv_wc_status Attempt(const Request& request, const QpOptions& options = {});
};

}  // namespace uroce::tests

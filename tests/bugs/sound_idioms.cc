// What correct programs do that looks like one of the bugs. `bugs sound-idioms` does it all.

#include <arpa/inet.h>
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "tests/bugs/frame.h"
#include "tests/verbs/support/child.h"

namespace uroce::tests {
namespace {

constexpr uint32_t kChunkBytes = 64;

Owned<ibv_mr> Register(const End& end, void* block, int access = kFullAccess) {
  return Must(ibv_reg_mr(end.pd.get(), block, kChunkBytes, access), "ibv_reg_mr");
}

void ReusesAnInlineBuffer() {
  const Pair pair({.max_inline = kChunkBytes});
  pair.a.Write(pair.a.Piece(0, kChunkBytes), pair.b, 0, IBV_SEND_SIGNALED | IBV_SEND_INLINE);
  ++pair.a.buffer[0];
  pair.a.Await();
}

// The reply shows that the request has arrived. It lands in the buffer that was sent.
void ReusesARequestOnceAnswered() {
  const Pair pair;
  for (int round = 1; round <= 8; ++round) {
    ++pair.a.buffer[0];
    pair.a.Receive(pair.a.Piece(0, kChunkBytes));
    pair.b.Receive(pair.b.Piece(0, kChunkBytes));
    pair.a.Send(pair.a.Piece(0, kChunkBytes), round == 8 ? IBV_SEND_SIGNALED : 0);
    pair.b.Await();
    ++pair.b.buffer[1];
    pair.b.Send(pair.b.Piece(0, kChunkBytes));
    pair.b.Await();
    pair.a.Await();
  }
  pair.a.Await();
}

// The read fills the buffer that the fenced write sends on.
void ForwardsWhatItReads() {
  const Pair pair;
  std::memset(pair.b.buffer, 'b', kChunkBytes);
  ibv_send_wr read{.opcode = IBV_WR_RDMA_READ};
  SetRemote(read, AddressOf(pair.b.buffer), pair.b.mr->rkey);
  pair.a.Post(read, pair.a.Piece(0, kChunkBytes));
  pair.a.Write(pair.a.Piece(0, kChunkBytes), pair.b, kChunkBytes,
               IBV_SEND_SIGNALED | IBV_SEND_FENCE);
  pair.a.Await();
  Require(pair.b.buffer[kChunkBytes] == 'b', "the write did not wait for the read");
}

void WritesPastTheEndOfAMessage() {
  const Pair pair;
  pair.b.Receive(pair.b.Piece(0, 2 * kChunkBytes));
  ++pair.b.buffer[kChunkBytes];
  pair.a.Send(pair.a.Piece(0, kChunkBytes));
  pair.b.Await();
}

// The program still sees the pages of these MRs.
void PagesThatStayVisible() {
  const Pair pair;
  const Pages shared(kChunkBytes, Pages::kSharedWithChildren);
  const Pages moving(kChunkBytes);
  const Pages target(kChunkBytes);
  for (const Pages* pages : {&shared, &moving}) {
    void* start = pages->As<void>();
    const auto mr = Must(ibv_reg_mr(pair.a.pd.get(), start, kChunkBytes, 0), "ibv_reg_mr");
    if (pages == &shared) {
      madvise(start, kChunkBytes, MADV_DONTNEED);
    } else {
      mremap(start, kChunkBytes, kChunkBytes, MREMAP_MAYMOVE | MREMAP_FIXED, target.As<void>());
      mmap(start, kChunkBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    }
    pair.a.Write({AddressOf(start), kChunkBytes, mr->lkey}, pair.b, 0);
    pair.a.Await();
  }
}

// Registration caches hook munmap() by patching the function that this gives.
void FindsLibcsMunmap() {
  Dl_info owner{};
  dladdr(dlsym(RTLD_DEFAULT, "munmap"), &owner);
  Require(std::strstr(owner.dli_fname, "/libc.so") != nullptr, "munmap is not libc's");
}

void DeregistersThenFreesWithAReceivePosted() {
  const Pair pair;
  void* block = std::malloc(kChunkBytes);
  pair.b.Receive({AddressOf(block), kChunkBytes, Register(pair.b, block)->lkey});
  std::free(block);
}

void FreesInAForkedChild() {
  Pair pair;
  void* block = std::malloc(kChunkBytes);
  const auto mr = Register(pair.b, block);
  pair.b.Receive({AddressOf(block), kChunkBytes, mr->lkey});
  Child child([block] {
    std::free(block);
    return 0;
  });
  Require(child.Wait() == 0, "the child failed");
  pair.b.qp.reset();
  std::free(block);
}

void FreesSharedReceivesOnceNoQpCanUseThem() {
  const Pair pair;
  ibv_srq_init_attr size{.attr = {.max_wr = 4, .max_sge = 1}};
  const auto srq = Must(ibv_create_srq(pair.b.pd.get(), &size), "ibv_create_srq");
  ibv_qp_init_attr attr{.send_cq = pair.b.cq.get(),
                        .recv_cq = pair.b.cq.get(),
                        .srq = srq.get(),
                        .cap = {.max_send_wr = 1},
                        .qp_type = IBV_QPT_RC};
  const auto qp = Must(ibv_create_qp(pair.b.pd.get(), &attr), "ibv_create_qp");
  Must(BringUp(qp.get(), pair.a.Address(), {}), "ibv_modify_qp");
  void* block = std::malloc(kChunkBytes);
  const auto mr = Register(pair.b, block);
  ibv_sge piece{AddressOf(block), kChunkBytes, mr->lkey};
  ibv_recv_wr request{.sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  Must(ibv_post_srq_recv(srq.get(), &request, &refused), "ibv_post_srq_recv");
  Must(StepInto(IBV_QPS_ERR, IBV_QPT_RC).ApplyTo(qp.get()), "ibv_modify_qp");
  std::free(block);
}

// An on-demand region follows the mapping, and a reregistered one is pinned anew.
void RemapsUnderARegion() {
  const Pair pair;
  const Pages pages(kChunkBytes);
  void* block = pages.As<void>();
  const auto on_demand = Register(pair.a, block, kFullAccess | IBV_ACCESS_ON_DEMAND);
  const auto pinned = Register(pair.a, block);
  munmap(block, kChunkBytes);
  Require(mmap(block, kChunkBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
               -1, 0) == block,
          "cannot map the page again");
  Must(ibv_rereg_mr(pinned.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, block, kChunkBytes, 0),
       "ibv_rereg_mr");
  for (const uint32_t lkey : {on_demand->lkey, pinned->lkey}) {
    pair.a.Write({AddressOf(block), kChunkBytes, lkey}, pair.b, 0);
    pair.a.Await();
  }
}

// Either side's completion means that relaxed writes have landed, and in their order.
void WaitsForACompletionAfterRelaxedWrites() {
  constexpr uint32_t kHalf = End::kBufferBytes / 2;
  const Pair pair({.access = kFullAccess | IBV_ACCESS_RELAXED_ORDERING});
  FillPattern(pair.a.pages.bytes().first(kHalf), 1);
  FillPattern(pair.a.pages.bytes().last(kHalf), 2);
  pair.a.Write(pair.a.Piece(0, kHalf), pair.b, 3, 0);
  pair.a.Write(pair.a.Piece(kHalf, kHalf), pair.b, 3);
  pair.a.Await();
  Require(!FindPatternMismatch(pair.b.pages.bytes().subspan(3, kHalf), 2), "the data is wrong");
}

void ResetsAQpWithWorkOutstanding() {
  const Pair pair({.depth = 4, .cq_entries = 8});
  for (int round = 0; round < 3; ++round) {
    for (uint32_t i = 0; i < 4; ++i) {
      pair.a.Receive(pair.a.Piece(i * kChunkBytes, kChunkBytes));
      pair.a.Write(pair.a.Piece(1024, kChunkBytes), pair.b, 0);
    }
    pair.a.Await();
    for (const End* end : {&pair.a, &pair.b}) {
      Must(StepInto(IBV_QPS_RESET, IBV_QPT_RC).ApplyTo(end->qp.get()), "ibv_modify_qp");
    }
    std::memset(pair.a.buffer, round, 2048);
    Connect(pair.a, pair.b, {.psn = 100U * round});
  }
}

// librdmacm then keeps the PD that it made for the id, as it does in SPDK.
void FreesTheDeviceListAfterTheLastId() {
  const auto check = [](bool done, const char* call) { Must(done ? 0 : errno, call); };
  ibv_context** devices = rdma_get_devices(nullptr);
  check(devices != nullptr, "rdma_get_devices");
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  sockaddr_in peer{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  constexpr int kTimeoutMs = 10'000;
  check(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&peer), kTimeoutMs) == 0,
        "rdma_resolve_addr");
  check(rdma_destroy_id(id) == 0, "rdma_destroy_id");
  rdma_free_devices(devices);
}

const Bug kSoundIdioms("sound-idioms", [](bool /*fixed*/) {
  ReusesAnInlineBuffer();
  ReusesARequestOnceAnswered();
  ForwardsWhatItReads();
  WritesPastTheEndOfAMessage();
  PagesThatStayVisible();
  FindsLibcsMunmap();
  DeregistersThenFreesWithAReceivePosted();
  FreesInAForkedChild();
  FreesSharedReceivesOnceNoQpCanUseThem();
  RemapsUnderARegion();
  WaitsForACompletionAfterRelaxedWrites();
  ResetsAQpWithWorkOutstanding();
  FreesTheDeviceListAfterTheLastId();
  // It is destroyed as the program exits, so it is no leak.
  static const Pair kGlobal;
});

}  // namespace
}  // namespace uroce::tests

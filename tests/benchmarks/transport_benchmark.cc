#include <benchmark/benchmark.h>

#include "roce/mix.h"
#include "roce/wire/icrc.h"
#include "sim/node.h"
#include "tests/testbed/endpoint.h"

namespace uroce::roce {
namespace {

constexpr Headers kWriteHeaders{.opcode = MakeOpcode(Service::kRc, Operation::kWriteOnly)};

Envelope Ipv4Envelope() { return {Gid::FromIpv4(0xC0000201), Gid::FromIpv4(0xC0000202)}; }

std::vector<uint8_t> WriteFrame(size_t payload_bytes) {
  return BuildFrame(Ipv4Envelope(), kWriteHeaders, std::vector<uint8_t>(payload_bytes));
}

void Parse(benchmark::State& state) {
  const std::vector<uint8_t> frame = WriteFrame(64);
  Packet packet;
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(ParseFrame(frame, packet));
}
BENCHMARK(Parse);

void BuildHeaders(benchmark::State& state) {
  const FrameBuilder builder(Ipv4Envelope());
  std::array<uint8_t, kMaxFrameBytes> frame{};
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(builder.Write(frame.data(), kWriteHeaders, 64));
  }
}
BENCHMARK(BuildHeaders);

void Icrc(benchmark::State& state) {
  const std::vector<uint8_t> frame = WriteFrame(state.range());
  const Bytes datagram = Bytes(frame).subspan(kEthernetBytes);
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(ComputeIcrc(datagram));
  state.SetBytesProcessed(state.iterations() * std::ssize(datagram));
}
BENCHMARK(Icrc)->ArgName("payload")->Arg(64)->Arg(1024)->Arg(4096);

// The argument is a power of two.
void KeyLookup(benchmark::State& state) {
  Dma dma;
  Memory memory(dma, std::make_shared<KeyTable>(1));
  std::vector<uint32_t> keys(state.range());
  for (uint32_t& key : keys) key = memory.keys().Add(KeyKind::kRegion, {.length = 4096});
  uint64_t count = 0;
  for ([[maybe_unused]] auto iteration : state) {
    const uint32_t key = keys[Mix(++count) & (keys.size() - 1)];
    benchmark::DoNotOptimize(memory.Check({}, {0, 64, key}, kLocalRead));
  }
}
BENCHMARK(KeyLookup)->ArgName("regions")->Arg(1)->Arg(65536);

// One timer of many expires and is set again.
void TimerExpiry(benchmark::State& state) {
  TimerQueue queue;
  std::vector<Timer> timers(state.range());
  for (uint32_t qp = 0; qp < timers.size(); ++qp) queue.Set(timers[qp], qp, Time(Duration(qp)));
  for ([[maybe_unused]] auto iteration : state) {
    const Time now = queue.NextDeadline();
    const TimerQueue::Entry due = *queue.PopDue(now);
    benchmark::DoNotOptimize(queue.Expired(due, timers[due.qp], now));
    queue.Set(timers[due.qp], due.qp, now + Duration(timers.size()));
  }
}
BENCHMARK(TimerExpiry)->ArgName("qps")->Arg(1)->Arg(16384);

// A link as between two local processes: one copy at each end, and no ICRC.
class BurstLink : public Link {
 public:
  uint8_t* Reserve(size_t /*bytes*/, FrameKind /*kind*/) override {
    return count_ < kFrames ? frames_[count_].data() : nullptr;
  }
  void Commit(size_t bytes, FrameKind /*kind*/, uint32_t /*source_qp*/) override {
    sizes_[count_++] = bytes;
  }
  void DeliverTo(Adapter& adapter) {
    for (size_t i = 0; i < count_; ++i) adapter.Receive({frames_[i].data(), sizes_[i]});
    count_ = 0;
  }

 private:
  static constexpr size_t kFrames = 16;

  std::array<std::array<uint8_t, kMaxFrameBytes>, kFrames> frames_{};
  std::array<size_t, kFrames> sizes_{};
  size_t count_ = 0;
};

// The work of both ends for one operation, on one core.
void PostToCompletion(benchmark::State& state, SendOpcode opcode) {
  const auto length = static_cast<uint32_t>(state.range());
  BurstLink link;
  sim::Node node(Gid::FromIpv4(0xC0000201), {}, 1);
  node.AddRoute(node.address(), link);
  sim::Endpoint requester({node.adapter(), node.NewQpNumber(), node.PathTo(node)}, QpType::kRc,
                          length);
  sim::Endpoint responder({node.adapter(), node.NewQpNumber(), node.PathTo(node)}, QpType::kRc,
                          length);
  QpAttributes attributes = sim::kTypicalAttributes;
  attributes.path_mtu = kMaxPathMtu;
  sim::Connect(requester, responder, attributes);
  const SendRequest request{.opcode = opcode,
                            .flags = kSignaled,
                            .remote_address = sim::Endpoint::kBufferAddress,
                            .rkey = responder.key()};
  const std::array local{requester.Range(0, length)};
  const std::array remote{responder.Range(0, length)};

  for ([[maybe_unused]] auto iteration : state) {
    if (opcode == SendOpcode::kSend) responder.qp().PostReceive(0, remote);
    requester.qp().PostSend(request, local);
    while (node.adapter().Transmit()) link.DeliverTo(node.adapter());
    responder.Poll();
    const std::optional<Completion> completion = requester.Poll();
    if (!completion || completion->status != WorkStatus::kSuccess) {
      state.SkipWithError("the operation did not succeed");
      break;
    }
  }
  state.SetBytesProcessed(state.iterations() * length);
}
BENCHMARK_CAPTURE(PostToCompletion, send, SendOpcode::kSend)->Arg(8)->Arg(65536);
BENCHMARK_CAPTURE(PostToCompletion, write, SendOpcode::kWrite)->Arg(8)->Arg(65536);
BENCHMARK_CAPTURE(PostToCompletion, read, SendOpcode::kRead)->Arg(8)->Arg(65536);
BENCHMARK_CAPTURE(PostToCompletion, fetch_add, SendOpcode::kFetchAdd)->Arg(8);

}  // namespace
}  // namespace uroce::roce

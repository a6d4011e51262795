#include <cstdio>
#include <list>

#include "tests/data_checker/endpoint.h"
#include "tests/data_checker/failure.h"
#include "tests/data_checker/modes.h"
#include "tests/verbs/support/child.h"

// The server forks a creator, which connects an XRC target, and two consumers, which open it and
// have an SRQ each. Once the creator has exited, the client's one QP feeds both.

namespace uroce::tests {
namespace {

constexpr uint32_t kConsumers = 2;
constexpr uint32_t kBatch = 16;
constexpr uint32_t kSlotGuardBytes = 64;

struct Message {
  uint32_t consumer;
  ibv_wr_opcode opcode;
  uint32_t length;
  uint64_t pattern;
};

// A batch has one slot for each message, at the same offset on both sides.
class Batch {
 public:
  Batch(const Workload& workload, Random& random) : slot_bytes_(SlotBytes(workload)) {
    constexpr std::array kXrcOpcodes = {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ};
    for (Message& message : messages) {
      message = {random.Below(kConsumers), kXrcOpcodes[random.Below(kXrcOpcodes.size())],
                 random.Between(1, workload.size), random.Next()};
    }
  }

  static size_t SlotBytes(const Workload& workload) { return workload.size + kSlotGuardBytes; }
  size_t OffsetOf(size_t slot) const { return slot * slot_bytes_; }

  // The side that a message comes from starts with its pattern, and the other must end with it.
  void Prepare(Bytes memory, size_t slot, bool source) const {
    FillPattern(Payload(memory, slot), messages[slot].pattern + !source);
    FillPattern(Guard(memory, slot), source);
  }
  void Verify(Bytes memory, size_t slot, bool source) const {
    CheckPattern(Payload(memory, slot), messages[slot].pattern, "a message");
    CheckPattern(Guard(memory, slot), source, "the guard after a message");
  }

  std::array<Message, kBatch> messages{};

 private:
  Bytes Payload(Bytes memory, size_t slot) const {
    return memory.subspan(OffsetOf(slot), messages[slot].length);
  }
  Bytes Guard(Bytes memory, size_t slot) const {
    return memory.subspan(OffsetOf(slot), slot_bytes_).subspan(messages[slot].length);
  }

  size_t slot_bytes_;
};

uint32_t BatchCount(const Workload& workload) { return (workload.count + kBatch - 1) / kBatch; }

int Consume(const Options& options, const ControlSocket& parent, int xrc_file, uint32_t consumer) {
  const Pages pages(kBatch * Batch::SlotBytes(options.workload));
  Endpoint endpoint(options, pages.bytes(), xrc_file);
  endpoint.ShareXrcTarget(parent.Receive<uint32_t>());
  parent.Send(endpoint.card());
  Random random(options.workload.seed);
  for (uint32_t number = 0; number < BatchCount(options.workload); ++number) {
    const Batch batch(options.workload, random);
    std::vector<size_t> receives;
    for (size_t slot = 0; slot < kBatch; ++slot) {
      const Message& message = batch.messages[slot];
      if (message.consumer != consumer) continue;
      batch.Prepare(pages.bytes(), slot, message.opcode == IBV_WR_RDMA_READ);
      if (message.opcode == IBV_WR_RDMA_READ) continue;
      ibv_sge piece = endpoint.Piece(batch.OffsetOf(slot), options.workload.size);
      endpoint.PostReceive(slot, {&piece, 1});
      receives.push_back(slot);
    }
    parent.Barrier();
    for (const size_t slot : receives) {
      const ibv_wc completion = endpoint.Await(parent);
      CheckEqual(completion.wr_id, slot, "the next receive to complete");
      CheckEqual(completion.byte_len, batch.messages[slot].length, "a receive's byte_len");
      CheckEqual(completion.qp_num, endpoint.card().responder, "a receive's qp_num");
      batch.Verify(pages.bytes(), slot, false);
    }
    parent.Barrier();
  }
  return 0;
}

int CreateTarget(const Options& options, const ControlSocket& client, const ControlSocket& parent,
                 int xrc_file) {
  const Pages pages(1);
  Endpoint endpoint(options, pages.bytes(), xrc_file);
  endpoint.Connect(client);
  parent.Send(endpoint.card().responder);
  parent.Barrier();
  return 0;
}

void Serve(const Options& options, const ControlSocket& client) {
  const int xrc_file = fileno(Check(std::tmpfile(), "make the XRC domain's file"));
  std::list<Child> children;
  const auto start = [&](const std::function<int(const ControlSocket&)>& body) {
    std::pair<ControlSocket, ControlSocket> ends = ControlSocket::Pair(options);
    children.emplace_back([&] { return body(ends.second); });
    return std::move(ends.first);
  };
  const ControlSocket creator = start(
      [&](const ControlSocket& parent) { return CreateTarget(options, client, parent, xrc_file); });
  const auto target = creator.Receive<uint32_t>();
  std::list<ControlSocket> consumers;
  std::array<Card, kConsumers> cards;
  for (uint32_t index = 0; index < kConsumers; ++index) {
    consumers.push_back(start(
        [&](const ControlSocket& parent) { return Consume(options, parent, xrc_file, index); }));
    consumers.back().Send(target);
    cards[index] = consumers.back().Receive<Card>();
  }
  creator.Barrier();
  CheckEqual(children.front().Wait(), 0, "the creator's exit status");
  children.pop_front();

  client.Send(cards);
  for (uint32_t number = 0; number < BatchCount(options.workload); ++number) {
    for (const ControlSocket& consumer : consumers) consumer.Barrier();
    client.Barrier();  // The receives are posted.
    client.Barrier();  // The requests have completed.
    for (const ControlSocket& consumer : consumers) consumer.Barrier();
  }
  for (Child& child : children) CheckEqual(child.Wait(), 0, "a consumer's exit status");
}

void Feed(const Options& options, const ControlSocket& server) {
  const Pages pages(kBatch * Batch::SlotBytes(options.workload));
  Endpoint endpoint(options, pages.bytes());
  endpoint.Connect(server);
  const auto cards = server.Receive<std::array<Card, kConsumers>>();
  Random random(options.workload.seed);
  for (uint32_t number = 0; number < BatchCount(options.workload); ++number) {
    const Batch batch(options.workload, random);
    server.Barrier();
    for (size_t slot = 0; slot < kBatch; ++slot) {
      const Message& message = batch.messages[slot];
      batch.Prepare(pages.bytes(), slot, message.opcode != IBV_WR_RDMA_READ);
      ibv_sge piece = endpoint.Piece(batch.OffsetOf(slot), message.length);
      endpoint.Post(endpoint.Request(message.opcode, {&piece, 1}, batch.OffsetOf(slot),
                                     cards[message.consumer]));
    }
    for (size_t slot = 0; slot < kBatch; ++slot) {
      endpoint.Await(server);
      batch.Verify(pages.bytes(), slot, batch.messages[slot].opcode != IBV_WR_RDMA_READ);
    }
    server.Barrier();
  }
}

}  // namespace

void RunSharedXrc(Options options, const ControlSocket& control) {
  options.workload.transport = IBV_QPT_XRC_SEND;
  options.is_server() ? Serve(options, control) : Feed(options, control);
}

}  // namespace uroce::tests

#include "tests/data_checker/plan.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "tests/data_checker/endpoint.h"

namespace uroce::tests {
namespace {

constexpr uint32_t kMaxGuard = 24;
constexpr uint32_t kMaxSpareRoom = 100;  // By which a receive exceeds its message.
constexpr uint32_t kOverhead = 512;      // Bounds the guards and spare room of one operation.
constexpr uint32_t kWord = sizeof(uint64_t);

// UD has the first two, UC the first four.
constexpr std::array kOpcodes = {IBV_WR_SEND,
                                 IBV_WR_SEND_WITH_IMM,
                                 IBV_WR_RDMA_WRITE,
                                 IBV_WR_RDMA_WRITE_WITH_IMM,
                                 IBV_WR_RDMA_READ,
                                 IBV_WR_ATOMIC_FETCH_AND_ADD,
                                 IBV_WR_ATOMIC_CMP_AND_SWP};

// One side's memory as it should be, and the part of it that one planner hands out.
struct Model {
  std::vector<uint8_t>& bytes;
  size_t next;
  size_t end;

  std::vector<uint8_t> Gather(std::span<const Extent> extents) const {
    std::vector<uint8_t> data;
    for (const Extent& extent : extents) {
      data.insert(data.end(), &bytes[extent.offset], &bytes[extent.offset + extent.length]);
    }
    return data;
  }

  void Scatter(std::span<const uint8_t> data, std::span<const Extent> extents) {
    for (const Extent& extent : extents) {
      const size_t length = std::min<size_t>(extent.length, data.size());
      std::copy_n(data.begin(), length, &bytes[extent.offset]);
      data = data.subspan(length);
    }
  }
};

// Plans one side's operations. Each has fresh memory between guard bytes, except where it leans on
// the one before it to test an order that the specification promises.
class Planner {
 public:
  Planner(const Workload& workload, Random& random, Model local, Model remote)
      : workload_(workload), random_(random), local_(local), remote_(remote) {}

  std::vector<Operation> Plan(size_t max_operations) {
    const size_t room_for_two = 2 * (size_t{workload_.size} + kOverhead);
    while (operations_.size() + 1 < max_operations && local_.next + room_for_two <= local_.end &&
           remote_.next + room_for_two <= remote_.end) {
      Add(PickOperation());
    }
    Add(LastOperation());
    return std::move(operations_);
  }

 private:
  bool datagram() const { return workload_.transport == IBV_QPT_UD; }

  Operation PickOperation() {
    const uint32_t choices = workload_.reliable() ? kOpcodes.size() : datagram() ? 2 : 4;
    Operation operation{.opcode = kOpcodes[random_.Below(choices)]};
    operation.length = IsAtomic(operation.opcode) ? kWord : PickLength();
    if (random_.OneIn(3)) operation.flags |= IBV_SEND_SIGNALED;
    if (operation.ConsumesReceive() && random_.OneIn(4)) operation.flags |= IBV_SEND_SOLICITED;
    if (workload_.windows) operation.key = static_cast<Key>(random_.Below(3));
    if (!operations_.empty() && random_.OneIn(2)) LeanOn(operations_.back(), operation);
    return operation;
  }

  // Its receive tells the peer that all earlier writes are placed. The fence keeps the window valid
  // until no read can be repeated.
  Operation LastOperation() {
    return {.opcode = workload_.windows ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND,
            .flags = IBV_SEND_SIGNALED | (workload_.windows ? unsigned{IBV_SEND_FENCE} : 0),
            .length = std::max(PickLength(), 1u)};
  }

  uint32_t PickLength() {
    const uint32_t limit = datagram() ? std::min(workload_.size, workload_.mtu) : workload_.size;
    if (random_.OneIn(12)) return workload_.no_empty ? 1 : 0;
    if (random_.OneIn(12)) return limit;
    if (random_.OneIn(4)) {
      return std::min(limit, workload_.mtu * random_.Between(1, 4) - 1 + random_.Below(3));
    }
    return random_.Between(1, std::max(1u, limit >> random_.Below(std::bit_width(limit))));
  }

  void LeanOn(const Operation& previous, Operation& operation) const {
    if (IsAtomic(operation.opcode)) {
      if (IsAtomic(previous.opcode)) operation.remote = previous.remote;
    } else if (previous.FillsLocalMemory() && !operation.FillsLocalMemory()) {
      if (workload_.no_fences) return;
      // Passes on what has just been fetched.
      operation.flags |= IBV_SEND_FENCE;
      operation.local = previous.local;
      operation.length = previous.length;
    } else if (previous.opcode == IBV_WR_RDMA_WRITE && !operation.IsSend()) {
      // Reads or replaces what has just been written.
      operation.remote = previous.remote;
      operation.length = previous.length;
    }
  }

  void Add(Operation operation) {
    const bool atomic = IsAtomic(operation.opcode);
    if (operation.local.empty()) {
      operation.local = Allocate(local_, operation.length, atomic ? 1 : kMaxPieces, atomic);
      if (!operation.FillsLocalMemory() && operation.length <= kMaxInline && random_.OneIn(2)) {
        operation.flags |= IBV_SEND_INLINE;
      }
    }
    if (operation.IsSend()) {
      operation.remote = AllocateReceive(operation.length);
    } else if (operation.remote.empty()) {
      operation.remote = {Take(remote_, operation.length, atomic)};
    }
    operation.immediate = static_cast<uint32_t>(random_.Next());
    Predict(operation);
    operations_.push_back(std::move(operation));
  }

  Extent Take(Model& model, uint32_t length, bool aligned) {
    size_t offset = model.next + random_.Between(1, kMaxGuard);
    if (aligned) offset += -offset % kWord;
    model.next = offset + length;
    return {offset, length};
  }

  std::vector<Extent> Allocate(Model& model, uint32_t length, uint32_t max_pieces, bool aligned) {
    std::vector<Extent> extents;
    for (uint32_t pieces = random_.Between(1, max_pieces); length > 0; --pieces) {
      extents.push_back(Take(model, pieces == 1 ? length : random_.Between(1, length), aligned));
      length -= extents.back().length;
    }
    if (random_.OneIn(2)) std::ranges::reverse(extents);
    return extents;
  }

  std::vector<Extent> AllocateReceive(uint32_t length) {
    const uint32_t room = length + (random_.OneIn(2) ? 0 : random_.Between(1, kMaxSpareRoom));
    std::vector<Extent> extents = Allocate(remote_, room, kMaxPieces - datagram(), false);
    if (datagram()) extents.insert(extents.begin(), Take(remote_, kGrhBytes, false));
    return extents;
  }

  void Predict(Operation& operation) {
    if (!operation.FillsLocalMemory()) {
      const std::span<const Extent> payload = std::span(operation.remote).subspan(datagram());
      remote_.Scatter(local_.Gather(operation.local), payload);
      return;
    }
    local_.Scatter(remote_.Gather(operation.remote), operation.local);
    if (IsAtomic(operation.opcode)) PredictAtomic(operation);
  }

  void PredictAtomic(Operation& operation) {
    uint8_t* target = &remote_.bytes[operation.remote[0].offset];
    uint64_t word = 0;
    std::memcpy(&word, target, kWord);
    if (operation.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      operation.compare_add = random_.Next();
      word += operation.compare_add;
    } else {
      operation.compare_add = random_.OneIn(3) ? word ^ (uint64_t{1} << random_.Below(64)) : word;
      operation.swap = random_.Next();
      if (word == operation.compare_add) word = operation.swap;
    }
    std::memcpy(target, &word, kWord);
  }

  const Workload& workload_;
  Random& random_;
  Model local_;
  Model remote_;
  std::vector<Operation> operations_;
};

}  // namespace

bool Operation::IsSend() const { return CompletionOpcode(opcode) == IBV_WC_SEND; }

bool Operation::HasImmediate() const {
  return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool Operation::FillsLocalMemory() const { return opcode == IBV_WR_RDMA_READ || IsAtomic(opcode); }

size_t MemoryNeeded(const Workload& workload) {
  return 2 * (4 * size_t{workload.size} + kQueueDepth * kOverhead);
}

Round PlanRound(const Workload& workload, uint64_t seed, size_t max_operations) {
  Random random(seed);
  Round round;
  const size_t size = MemoryNeeded(workload);
  for (const int side : {kClient, kServer}) {
    round.pattern[side] = random.Next();
    round.expected[side].resize(size);
    FillPattern(round.expected[side], round.pattern[side]);
  }
  // A side's own requests use the first half of its memory, and its peer's the second.
  for (const int side : {kClient, kServer}) {
    Planner planner(workload, random, {round.expected[side], 0, size / 2},
                    {round.expected[1 - side], size / 2, size});
    round.operations[side] = planner.Plan(max_operations);
  }
  return round;
}

}  // namespace uroce::tests

#include "tests/testbed/workload.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "roce/mix.h"

namespace uroce::sim {
namespace {

using enum roce::SendOpcode;
using std::chrono::microseconds;

constexpr uint32_t kWordBytes = 8;
constexpr uint8_t kTakenAway = 0xEE;

// Several times as fast as a loop.
bool IsAll(roce::Bytes bytes, uint8_t value) {
  return bytes.empty() ||
         (bytes[0] == value && std::memcmp(&bytes[0], bytes.data() + 1, bytes.size() - 1) == 0);
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() { return state_ = roce::Mix(state_); }
  uint32_t Below(uint64_t bound) { return static_cast<uint32_t>(Next() % bound); }
  bool OneIn(uint32_t count) { return Below(count) == 0; }
  template <typename T>
  T Among(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

 private:
  uint64_t state_;
};

// Every operation has the same range to itself in both buffers. All atomics of one direction share
// a word, so each result depends on every earlier one having run exactly once.
struct PlannedWork {
  roce::SendRequest request;
  uint32_t offset = 0;
  std::vector<uint8_t> data;  // What must arrive. For an atomic, the word as it was.

  uint32_t length() const { return static_cast<uint32_t>(data.size()); }
  bool Is(roce::SendOpcode a, roce::SendOpcode b) const {
    return request.opcode == a || request.opcode == b;
  }
  bool IsAtomic() const { return Is(kCompareSwap, kFetchAdd); }
  bool FlowsBack() const { return IsAtomic() || request.opcode == kRead; }
  bool HasImmediate() const { return Is(kSendImmediate, kWriteImmediate); }
  bool NeedsReceive() const { return HasImmediate() || request.opcode == kSend; }
};

// The operations of one direction of one connection.
struct Plan {
  std::vector<PlannedWork> operations;
  uint32_t word_offset = 0;
  uint64_t final_word = 0;
};

uint32_t PickLength(Random& random, uint32_t mtu) {
  // Now and then a message is longer than the requester's window.
  if (random.OneIn(mtu / 4)) return mtu * (roce::kMaxUnackedPackets + random.Below(64));
  if (random.OneIn(3)) return random.Among<uint32_t>({0, 1, mtu - 1, mtu, mtu + 1, 2 * mtu});
  return random.Below(random.Among<uint32_t>({64, 3 * mtu, 12 * mtu}));
}

void PlanAtomic(Random& random, PlannedWork& operation, uint64_t& word) {
  roce::SendRequest& request = operation.request;
  operation.data.resize(kWordBytes);
  roce::StoreRaw(operation.data.data(), word);
  request.swap_or_add = random.Next();
  request.compare = random.OneIn(3) ? word + 1 : word;
  if (request.opcode == kFetchAdd) {
    word += request.swap_or_add;
  } else if (request.compare == word) {
    word = request.swap_or_add;
  }
}

void PlanData(Random& random, PlannedWork& operation, uint32_t length) {
  operation.data.resize(length + kWordBytes);
  for (uint32_t at = 0; at < length; at += kWordBytes) {
    roce::StoreRaw(&operation.data[at], random.Next());
  }
  operation.request.swap_or_add = roce::LoadRaw<uint64_t>(operation.data.data());
  operation.data.resize(length);
}

// Takes its ranges from `used` on, with a word that nothing may touch after each.
Plan MakePlan(Random& random, size_t count, uint32_t mtu, uint32_t& used) {
  const auto take = [&used](uint32_t length) {
    return std::exchange(used, used + (length + 2 * kWordBytes - 1) / kWordBytes * kWordBytes);
  };
  Plan plan{.operations = std::vector<PlannedWork>(count), .word_offset = take(kWordBytes)};
  for (size_t id = 0; id < count; ++id) {
    PlannedWork& operation = plan.operations[id];
    roce::SendRequest& request = operation.request;
    request.id = id;
    request.opcode = random.Among({kSend, kSend, kSendImmediate, kWrite, kWrite, kWriteImmediate,
                                   kRead, kRead, kCompareSwap, kFetchAdd, kAtomicWrite});
    request.immediate_or_key = static_cast<uint32_t>(random.Next());
    if (operation.IsAtomic()) {
      PlanAtomic(random, operation, plan.final_word);
    } else {
      PlanData(random, operation,
               request.opcode == kAtomicWrite ? kWordBytes : PickLength(random, mtu));
    }
    if (!random.OneIn(3) || id + 1 == count) request.flags |= roce::kSignaled;
    if (random.OneIn(8)) request.flags |= roce::kFence;
    if (random.OneIn(3) && InfoOf(request.opcode).carries_data &&
        operation.length() <= roce::kMaxInlineBytes) {
      request.flags |= roce::kInline;
    }
    operation.offset = take(operation.length());
  }
  return plan;
}

// Plays the programs at both ends of one plan. Data is taken away as soon as a completion says it
// has arrived, so a byte that is placed a second time shows at the end.
class Stream {
 public:
  Stream(Plan plan, Endpoint& requester, Endpoint& responder, Random& random, std::string& failure)
      : plan_(std::move(plan)),
        requester_(requester),
        responder_(responder),
        random_(random),
        failure_(failure) {
    for (const PlannedWork& operation : plan_.operations) {
      if (operation.IsAtomic()) continue;
      Endpoint& source = operation.FlowsBack() ? responder_ : requester_;
      std::copy(operation.data.begin(), operation.data.end(), BytesOf(source, operation).begin());
    }
  }

  bool Done() const { return completed_ == count_ && NextReceive(received_) == count_; }

  void PostSend() {
    if (posted_ == count_) return;
    const PlannedWork& operation = plan_.operations[posted_++];
    roce::SendRequest request = operation.request;
    request.rkey = responder_.key();
    request.remote_address =
        Endpoint::kBufferAddress + (operation.IsAtomic() ? plan_.word_offset : operation.offset);
    std::vector<roce::Sge> list = Split(requester_, operation);
    if ((request.flags & roce::kInline) != 0) {
      list = {{reinterpret_cast<uintptr_t>(operation.data.data()), operation.length(), 0}};
    }
    Require(requester_.qp().PostSend(request, list) == 0, request.id, "was refused");
  }

  void PostReceive() {
    const size_t id = NextReceive(offered_);
    if (id == count_) return;
    offered_ = id + 1;
    const int error = responder_.qp().PostReceive(id, Split(responder_, plan_.operations[id]));
    Require(error == 0, id, "had its receive refused");
  }

  void OnSendCompletion(const roce::Completion& completion) {
    size_t id = completed_;
    while (id < posted_ && (plan_.operations[id].request.flags & roce::kSignaled) == 0) ++id;
    if (!Require(id < posted_ && completion.id == id, completion.id, "completed out of order")) {
      return;
    }
    for (; completed_ <= id; ++completed_) {
      const PlannedWork& operation = plan_.operations[completed_];
      if (operation.FlowsBack()) Take(requester_, operation);
      // The responder's completions are polled at once, so an ACK cannot overtake them.
      Require(!operation.NeedsReceive() || completed_ < received_, completed_,
              "completed before it was received");
    }
    TakeWritesBefore(completed_);
  }

  void OnReceiveCompletion(const roce::Completion& completion) {
    const size_t id = NextReceive(received_);
    if (!Require(id < posted_ && completion.id == id, id, "was received out of order")) return;
    received_ = id + 1;
    const PlannedWork& operation = plan_.operations[id];
    const uint32_t immediate = operation.HasImmediate() ? operation.request.immediate_or_key : 0;
    Require(completion.length == operation.length() && completion.immediate_or_key == immediate, id,
            "was received with the wrong length or immediate data");
    TakeWritesBefore(received_);
  }

  // Also clears what it has checked, so that the caller can tell that nothing else was touched.
  void CheckAtEnd() {
    for (const PlannedWork& operation : plan_.operations) {
      const roce::MutableBytes target =
          BytesOf(operation.FlowsBack() ? requester_ : responder_, operation);
      Require(IsAll(target, kTakenAway), operation.request.id, "was placed a second time");
      std::fill(target.begin(), target.end(), 0);
      if (!operation.IsAtomic())
        Take(operation.FlowsBack() ? responder_ : requester_, operation, 0);
    }
    uint8_t* word = &responder_.buffer()[plan_.word_offset];
    Require(roce::LoadRaw<uint64_t>(word) == plan_.final_word, count_,
            "found that the atomics had not run once each");
    roce::StoreRaw(word, uint64_t{0});
  }

 private:
  static roce::MutableBytes BytesOf(Endpoint& endpoint, const PlannedWork& operation) {
    return endpoint.buffer().subspan(operation.offset, operation.length());
  }

  bool Require(bool holds, uint64_t id, const char* otherwise) {
    if (!holds && failure_.empty()) failure_ = absl::StrCat("operation ", id, " ", otherwise);
    return holds;
  }

  size_t NextReceive(size_t id) const {
    while (id < count_ && !plan_.operations[id].NeedsReceive()) ++id;
    return id;
  }

  std::vector<roce::Sge> Split(const Endpoint& endpoint, const PlannedWork& operation) {
    std::vector<roce::Sge> list;
    uint32_t done = 0;
    for (uint32_t left = 1 + random_.Below(4); left > 0; --left) {
      const uint32_t rest = operation.length() - done;
      list.push_back(
          endpoint.Range(operation.offset + done, left == 1 ? rest : random_.Below(rest + 1)));
      done += list.back().length;
    }
    return list;
  }

  void Take(Endpoint& endpoint, const PlannedWork& operation, uint8_t leave = kTakenAway) {
    const roce::MutableBytes bytes = BytesOf(endpoint, operation);
    Require(std::equal(bytes.begin(), bytes.end(), operation.data.begin()), operation.request.id,
            "has the wrong data");
    std::fill(bytes.begin(), bytes.end(), leave);
  }

  // A completion at either end proves that all earlier sends and writes are in place.
  void TakeWritesBefore(size_t end) {
    for (; taken_ < end; ++taken_) {
      if (!plan_.operations[taken_].FlowsBack()) Take(responder_, plan_.operations[taken_]);
    }
  }

  Plan plan_;
  size_t count_ = plan_.operations.size();
  Endpoint& requester_;
  Endpoint& responder_;
  Random& random_;
  std::string& failure_;
  // Each is the id after the last one so treated.
  size_t posted_ = 0, offered_ = 0, completed_ = 0, received_ = 0, taken_ = 0;
};

class Connection {
 public:
  Connection(Testbed& testbed, size_t operations, uint32_t mtu, Random& random,
             std::string& failure)
      : random_(random), failure_(failure), receive_odds_(random.Among<uint32_t>({1, 4, 32})) {
    uint32_t used = 0;
    Plan forth = MakePlan(random, operations, mtu, used);
    Plan back = MakePlan(random, operations, mtu, used);
    ends_.emplace_back(testbed.PlaceOn(0), roce::QpType::kRc, used);
    ends_.emplace_back(testbed.PlaceOn(1), roce::QpType::kRc, used);
    streams_.emplace_back(std::move(forth), ends_[0], ends_[1], random, failure);
    streams_.emplace_back(std::move(back), ends_[1], ends_[0], random, failure);

    roce::QpAttributes attributes = kTypicalAttributes;
    attributes.path_mtu = mtu;
    attributes.send_psn = roce::Psn(roce::Psn::kSpace - 1 - random.Below(operations - 1));
    attributes.receive_psn = roce::Psn(roce::Psn::kSpace - 1 - random.Below(operations - 1));
    attributes.read_depth = random.Among<uint8_t>({1, 2, 16});
    attributes.responder_depth = random.Among<uint8_t>({1, 2, 16});
    attributes.min_rnr_timer = random.Among<uint8_t>({1, 4, 8});
    failure += Connect(ends_[0], ends_[1], attributes);
  }

  bool Done() const { return streams_[0].Done() && streams_[1].Done(); }

  void Act() {
    for (const size_t side : {0, 1}) {
      if (random_.OneIn(receive_odds_)) streams_[side].PostReceive();
      for (uint32_t burst = random_.Below(3); burst > 0; --burst) streams_[side].PostSend();
      while (const std::optional<roce::Completion> completion = ends_[side].Poll()) {
        if (completion->status != roce::WorkStatus::kSuccess) {
          if (failure_.empty()) failure_ = NameOf(completion->status);
        } else if (completion->kind >= roce::CompletionKind::kReceive) {
          streams_[1 - side].OnReceiveCompletion(*completion);
        } else {
          streams_[side].OnSendCompletion(*completion);
        }
      }
    }
  }

  void CheckAtEnd() {
    for (Stream& stream : streams_) stream.CheckAtEnd();
    for (Endpoint& end : ends_) {
      if (!failure_.empty()) return;
      if (!IsAll(end.buffer(), 0)) failure_ = "a byte outside every message was written";
      if (end.Poll()) failure_ = "there was a completion too many";
      if (end.qp().state() != roce::QpState::kRts) failure_ = "a QP has left RTS";
    }
  }

 private:
  Random& random_;
  std::string& failure_;
  uint32_t receive_odds_;  // Receives that come late cause RNR NAKs.
  std::deque<Endpoint> ends_;
  std::deque<Stream> streams_;
};

// The rates stay low enough that eight tries in a row at one packet all but never fail.
TestbedConfig PickLink(Random& random, uint64_t seed) {
  const char* lateness = random.Among({",by=2us", ",by=30us", ",by=300us"});
  return {.seed = seed,
          .delay = microseconds(random.Among({0, 1, 20})),
          .rate = random.Among<uint64_t>({10, 100}) * 1'000'000'000,
          .faults = {absl::StrCat("loss=", random.Among({"0", "1%", "5%"})),
                     absl::StrCat("duplicate=", random.Among({"0", "2%", "10%"}), lateness),
                     absl::StrCat("reorder=", random.Among({"0", "1%", "3%"}), lateness),
                     absl::StrCat("corrupt=", random.Among({"0", "1%"}))},
          .ipv6 = random.OneIn(2)};
}

void Run(Testbed& testbed, std::deque<Connection>& connections, std::string& failure) {
  const roce::Time deadline = testbed.now() + std::chrono::seconds(5);
  // The programs act at each event, and go on acting for a while when there is none.
  constexpr int kMaxIdleRounds = 10'000;
  int idle_rounds = 0;
  while (failure.empty() &&
         !std::all_of(connections.begin(), connections.end(), std::mem_fn(&Connection::Done))) {
    idle_rounds = testbed.Step() ? 0 : idle_rounds + 1;
    for (Connection& connection : connections) connection.Act();
    if (idle_rounds == kMaxIdleRounds || testbed.now() > deadline)
      failure = "the work never completed";
  }
  if (!failure.empty()) return;
  if (!testbed.RunUntilQuiet(std::chrono::seconds(1))) failure = "the traffic never ended";
  for (Connection& connection : connections) connection.CheckAtEnd();
}

}  // namespace

WorkloadResult RunWorkload(uint64_t seed, const Testbed::Tap& tap, const WorkloadShape& shape) {
  Random random(seed);
  TestbedConfig link = PickLink(random, seed);
  if (shape.only_those_faults) link.faults.clear();
  link.faults.insert(link.faults.end(), shape.more_faults.begin(), shape.more_faults.end());
  Testbed testbed(link, tap);
  if (shape.bounds_bytes_in_flight) testbed.BoundBytesInFlight();

  const uint32_t mtu = roce::kMinPathMtu << seed % 5;
  WorkloadResult result;
  result.setting = absl::StrCat("MTU ", mtu, " and the faults ", absl::StrJoin(link.faults, " "));
  std::deque<Connection> connections;
  for (uint32_t count = 1 + random.Below(2); count > 0; --count) {
    connections.emplace_back(testbed, shape.operations, mtu, random, result.failure);
  }
  Run(testbed, connections, result.failure);

  result.trace_hash = testbed.trace_hash();
  result.counters = testbed.counters();
  for (const std::string& line : testbed.explanations())
    absl::StrAppend(&result.failure, "\n", line);
  return result;
}

}  // namespace uroce::sim

// Drives a channel between a hub and its peers, and checks every word that arrives.

#include <array>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <string>
#include <string_view>

#include "examples/channels/channel.h"

namespace channels {
namespace {

constexpr char kUsage[] = R"(usage:
  channels stream PORT KIND MESSAGES BYTES PEERS BATCH   the hub; measures the rate
  channels ping PORT KIND MESSAGES BYTES                 the hub; measures the latency to one peer
  channels join PORT ADDRESS                             a peer; the hub instructs it
KIND is send, write-ring, shared-ring, shared-ring-dm or read-ring.
BATCH is how many slots of a shared ring a sender reserves at once.
)";

constexpr uint64_t kMaxStreamMessages = 1'000'000'000'000;
constexpr uint64_t kMaxPingMessages = 10'000'000;
constexpr uint64_t kMaxMessageBytes = 65536;
constexpr uint64_t kMaxPeers = 64;

using Clock = std::chrono::steady_clock;

struct Kind {
  std::string_view name;
  MakeSender* make_sender;
  MakeReceiver* make_receiver;
  uint64_t max_peers;
  bool hub_sends;
};

constexpr auto kKinds = std::to_array<Kind>({
    {"send", MakeSendSender, MakeSendReceiver, 1, false},
    {"write-ring", MakeWriteRingSender, MakeWriteRingReceiver, 1, false},
    {"shared-ring", MakeSharedRingSender, MakeSharedRingReceiver, kMaxPeers, false},
    {"shared-ring-dm", MakeSharedRingSender, MakeDeviceSharedRingReceiver, kMaxPeers, false},
    {"read-ring", MakeReadRingSender, MakeReadRingReceiver, kMaxPeers, true},
});

// What the hub tells each peer.
struct Plan {
  uint64_t kind = 0;
  uint64_t messages = 0;  // From each sender.
  uint64_t words = 0;
  uint64_t batch = 1;
  uint64_t peer = 0;
  bool ping = false;
};

// Makes and checks messages. The first word names the sender, and all depend on the position.
class Pattern {
 public:
  explicit Pattern(size_t words) : message_(words) {}

  void Send(Sender& channel, uint64_t sender) {
    for (size_t i = 0; i < message_.size(); ++i) message_[i] = WordOf(sender, sent_, i);
    ++sent_;
    channel.Send(message_);
  }

  void ReceiveAndCheck(Receiver& channel) {
    channel.Receive(message_);
    const uint64_t sender = message_[0] % kMaxPeers;
    const uint64_t number = received_[sender]++;
    for (size_t i = 0; i < message_.size(); ++i) {
      if (message_[i] == WordOf(sender, number, i)) continue;
      throw std::runtime_error("message " + std::to_string(number) + " is damaged or out of order");
    }
  }

 private:
  static uint64_t WordOf(uint64_t sender, uint64_t number, uint64_t index) {
    constexpr uint64_t kOddScatter = 0x9E3779B97F4A7C15;
    return ((number + 1) * kMaxMessageBytes + index) * kOddScatter * kMaxPeers + sender;
  }

  std::vector<uint64_t> message_;
  uint64_t sent_ = 0;
  std::array<uint64_t, kMaxPeers> received_{};
};

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

void Finish(Connections connections) {
  for (const auto& connection : connections) connection->Finish();
}

void SendStream(const Plan& plan, Connections connections) {
  const auto channel = kKinds.at(plan.kind).make_sender(connections, plan.words);
  Pattern pattern(plan.words);
  for (uint64_t i = 0; i < plan.messages; ++i) {
    if (i % plan.batch == 0) channel->BeginBatch(std::min(plan.batch, plan.messages - i));
    pattern.Send(*channel, plan.peer);
  }
  Finish(connections);
}

void ReceiveStream(const Plan& plan, Connections connections) {
  const auto channel = kKinds.at(plan.kind).make_receiver(connections, plan.words);
  Pattern pattern(plan.words);
  const uint64_t total = plan.messages * connections.size();
  const auto start = Clock::now();
  for (uint64_t i = 0; i < total; ++i) pattern.ReceiveAndCheck(*channel);
  std::printf("checked %" PRIu64 " messages, %.0f per second\n", total,
              static_cast<double>(total) / SecondsSince(start));
  Finish(connections);
}

// A ping goes out through a channel on the first connection and comes back through one on the
// second.
void Ping(const Plan& plan, Connections connections) {
  const auto out = kKinds.at(plan.kind).make_sender(connections.first(1), plan.words);
  const auto back = kKinds.at(plan.kind).make_receiver(connections.last(1), plan.words);
  Pattern pattern(plan.words);
  std::vector<double> one_way_us(plan.messages);
  for (double& sample : one_way_us) {
    const auto start = Clock::now();
    pattern.Send(*out, 0);
    pattern.ReceiveAndCheck(*back);
    sample = SecondsSince(start) * 1e6 / 2;
  }
  std::ranges::sort(one_way_us);
  std::printf("one way: least %.2f us, median %.2f us\n", one_way_us.front(),
              one_way_us[one_way_us.size() / 2]);
  Finish(connections);
}

void AnswerPings(const Plan& plan, Connections connections) {
  const auto in = kKinds.at(plan.kind).make_receiver(connections.first(1), plan.words);
  const auto back = kKinds.at(plan.kind).make_sender(connections.last(1), plan.words);
  Pattern pattern(plan.words);
  for (uint64_t i = 0; i < plan.messages; ++i) {
    pattern.ReceiveAndCheck(*in);
    pattern.Send(*back, 0);
  }
  Finish(connections);
}

void RunHub(const char* port, Plan plan, uint64_t peers) {
  const Endpoint listener = Connection::Listen(port);
  std::printf("listening on port %s\n", port);
  std::fflush(stdout);
  std::vector<std::unique_ptr<Connection>> connections;
  for (uint64_t peer = 0; peer < peers; ++peer) {
    plan.peer = peer;
    connections.emplace_back(Connection::Accept(listener))->Exchange(plan);
  }
  plan.peer = 0;
  if (plan.ping) {
    connections.push_back(Connection::Accept(listener));
    return Ping(plan, connections);
  }
  kKinds.at(plan.kind).hub_sends ? SendStream(plan, connections) : ReceiveStream(plan, connections);
}

void RunPeer(const char* port, const char* address) {
  std::vector<std::unique_ptr<Connection>> connections;
  const Plan plan = connections.emplace_back(Connection::Connect(address, port))->Exchange(Plan{});
  if (plan.ping) {
    connections.push_back(Connection::Connect(address, port));
    return AnswerPings(plan, connections);
  }
  kKinds.at(plan.kind).hub_sends ? ReceiveStream(plan, connections) : SendStream(plan, connections);
}

uint64_t ParseCount(const std::string& name, std::string_view text, uint64_t most) {
  uint64_t value = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), value);
  if (parsed.ptr == text.end() && value >= 1 && value <= most) return value;
  throw std::invalid_argument(name + " must be from 1 to " + std::to_string(most));
}

// `arguments` are KIND, MESSAGES and BYTES.
Plan ParsePlan(std::span<char*> arguments, bool ping) {
  const auto* kind = std::ranges::find(kKinds, std::string_view(arguments[0]), &Kind::name);
  if (kind == kKinds.end()) throw std::invalid_argument("unknown KIND");
  const uint64_t bytes = ParseCount("BYTES", arguments[2], kMaxMessageBytes);
  if (bytes % sizeof(uint64_t) != 0) throw std::invalid_argument("BYTES must be a multiple of 8");
  return {.kind = static_cast<uint64_t>(kind - kKinds.begin()),
          .messages =
              ParseCount("MESSAGES", arguments[1], ping ? kMaxPingMessages : kMaxStreamMessages),
          .words = bytes / sizeof(uint64_t),
          .ping = ping};
}

void Run(std::span<char*> arguments) {
  const std::string_view command = arguments.empty() ? "" : arguments[0];
  if (command == "join" && arguments.size() == 3) {
    RunPeer(arguments[1], arguments[2]);
  } else if (command == "ping" && arguments.size() == 5) {
    RunHub(arguments[1], ParsePlan(arguments.subspan(2), true), 1);
  } else if (command == "stream" && arguments.size() == 7) {
    Plan plan = ParsePlan(arguments.subspan(2), false);
    plan.batch = ParseCount("BATCH", arguments[6], kSlots);
    RunHub(arguments[1], plan, ParseCount("PEERS", arguments[5], kKinds.at(plan.kind).max_peers));
  } else {
    throw std::invalid_argument("wrong arguments");
  }
}

}  // namespace
}  // namespace channels

int main(int argc, char** argv) {
  try {
    channels::Run({argv + 1, argv + argc});
    return 0;
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "channels: %s\n%s", error.what(), channels::kUsage);
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "channels: %s\n", error.what());
    return 1;
  }
}

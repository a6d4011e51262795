// Two connection managers, whose users and whose wire the input plays.

#include <deque>

#include "roce/cm/manager.h"
#include "tests/fuzz/fuzzers.h"

namespace uroce::fuzz {
namespace {

namespace wire = roce::cm;

// The low bit of a step's byte says which side it is for.
enum class CmStep { kPass, kConnect, kAnswer, kLookUp, kDrop, kRepeat, kEnd, kWait, kRaw, kCount };

class CmPair {
 public:
  explicit CmPair(Input& input) : input_(input) {}

  bool Run() {
    while (!input_.empty()) {
      const uint8_t choice = input_.Byte();
      Step(static_cast<CmStep>(choice / 2 % static_cast<int>(CmStep::kCount)), sides_[choice % 2],
           sides_[1 - choice % 2]);
      for (Side& side : sides_) Collect(side);
    }
    for (Side& side : sides_) {
      for (const wire::Handle handle : side.handles) side.manager.Release(now_, handle);
      while (side.manager.NextDeadline() != roce::kNever) {
        side.manager.FireTimers(now_ = std::max(now_, side.manager.NextDeadline()));
      }
      Require(side.manager.size() == 0, "a released connection stayed for ever");
    }
    return connected_;
  }

 private:
  struct Side {
    Side(uint32_t own, uint32_t peer)
        : manager({.seed = own}),
          envelope{roce::Gid::FromIpv4(0xC0000200 + own), roce::Gid::FromIpv4(0xC0000200 + peer)} {}

    wire::Manager manager;
    roce::Envelope envelope;
    std::vector<wire::Handle> handles;
    std::deque<std::string> sent;
  };

  void Step(CmStep step, Side& own, Side& other) {
    const auto keep = [&own](std::optional<wire::Handle> handle) {
      own.handles.push_back(*handle);
    };
    switch (step) {
      case CmStep::kConnect: {
        wire::Req req{{.ca_guid = own.envelope.source.ipv4(), .qp = input_.Byte()}};
        req.transport = static_cast<wire::Transport>(input_.Below(4));
        req.extended_transport = wire::kExtendedTransportXrc;
        req.mtu_code = 5;
        return keep(own.manager.Connect(now_, own.envelope, req));
      }
      case CmStep::kLookUp:
        return keep(own.manager.LookUp(now_, own.envelope, {}));
      case CmStep::kAnswer:
      case CmStep::kEnd:
        if (own.handles.empty()) return;
        return Act(step, own, own.handles[input_.Below(own.handles.size())]);
      case CmStep::kWait:
        now_ += std::chrono::milliseconds(1) * (1 << input_.Below(16));
        return own.manager.FireTimers(now_);
      case CmStep::kRaw:
        return Carry(std::string(input_.Bytes(wire::kMadBytes)), own, other);
      default:
        if (own.sent.empty()) return;
        if (step != CmStep::kDrop) Carry(own.sent.front(), own, other);
        if (step != CmStep::kRepeat) own.sent.pop_front();
    }
  }

  // Of the calls that carry a connection on, at most one fits its state.
  void Act(CmStep step, Side& side, wire::Handle handle) {
    wire::Manager& manager = side.manager;
    if (step == CmStep::kAnswer) {
      wire::Rep rep{{}, {.ca_guid = side.envelope.source.ipv4(), .qp = input_.Byte()}};
      static_cast<void>(manager.Disconnect(now_, handle) || manager.NotifyEstablished(handle) ||
                        manager.Accept(now_, handle, rep) || manager.Confirm(handle) ||
                        manager.AnswerLookUp(now_, handle, {}));
      return;
    }
    const uint32_t how = input_.Below(4);
    if (how >= 2) {
      manager.Reject(now_, handle, how == 2 ? wire::Rej() : wire::Rej::ForPathMtu(1024));
      return;
    }
    how == 0 ? manager.Release(now_, handle) : manager.Forget(handle);
    std::erase(side.handles, handle);
  }

  void Carry(std::string message, const Side& from, Side& to) {
    input_.Damage(message);
    const roce::Bytes bytes = AsBytes(message);
    const std::optional<wire::Mad> mad =
        wire::Decode(std::vector<uint8_t>(bytes.data(), bytes.data() + bytes.size()));
    if (!mad) return;
    const auto encoded = Encode(*mad);
    const std::optional<wire::Mad> again = wire::Decode(encoded);
    Require(again && Encode(*again) == encoded, "a CM message changed as it was encoded again");
    to.manager.Receive(now_, from.envelope, *mad);
  }

  void Collect(Side& side) {
    using Kind = wire::Event::Kind;
    while (const std::optional<wire::Event> event = side.manager.NextEvent()) {
      if (event->kind == Kind::kRequested) side.handles.push_back(event->handle);
      const wire::Connection* connection = side.manager.Find(event->handle);
      Require(connection != nullptr && std::ranges::count(side.handles, event->handle) == 1,
              "an event named a connection that its user does not have");
      if (connection->KnowsPeer()) {
        Require(roce::PathMtuFromCode(connection->Parameters().mtu_code) != 0,
                "a connection has no valid path MTU");
      }
      connected_ |= event->kind == Kind::kEstablished || event->kind == Kind::kLookedUp;
    }
    while (const std::optional<wire::Datagram> datagram = side.manager.NextDatagram()) {
      side.sent.push_back(AsString(Encode(datagram->mad)));
    }
  }

  Input& input_;
  roce::Time now_{};
  std::array<Side, 2> sides_{Side(1, 2), Side(2, 1)};
  bool connected_ = false;
};

}  // namespace

bool FuzzCmMessages(Input input) { return CmPair(input).Run(); }

Seeds CmMessageSeeds() {
  const auto step = [](CmStep kind, int side, std::initializer_list<int> choices) {
    return Choices({2 * static_cast<int>(kind) + side}) + Choices(choices);
  };
  const auto pass = [&](int side) { return step(CmStep::kPass, side, {0}); };
  const auto answer = [&](int side) { return step(CmStep::kAnswer, side, {0, 9}) + pass(side); };
  Seeds seeds = {step(CmStep::kLookUp, 0, {}) + pass(0) + answer(1)};
  const std::string handshake = pass(0) + answer(1) + answer(0);
  for (const int transport : {0, 1, 3}) {
    seeds.push_back(step(CmStep::kConnect, 0, {7, transport}) + handshake + answer(0) + answer(1));
  }
  const std::string request = step(CmStep::kConnect, 0, {7, 0});
  // The repeated request is answered with an MRA.
  seeds.push_back(request + step(CmStep::kRepeat, 0, {0}) + pass(0) + pass(1) + handshake);
  seeds.push_back(request + handshake + step(CmStep::kRaw, 0, {}) +
                  AsString(wire::Encode({1, wire::Rej()})));
  return seeds;
}

}  // namespace uroce::fuzz

#include "sim/fabric/network.h"

#include <bit>

namespace uroce::sim::fabric {
namespace {

constexpr size_t kFlowletSlots = 4096;

uint8_t SetOf(const std::vector<uint32_t>& priorities) {
  uint8_t set = 0;
  for (const uint32_t priority : priorities) set |= BitOf(priority);
  return set;
}

bool HasWork(const Port& port) { return ((port.waiting & ~port.paused) | port.to_announce) != 0; }

bool IsFree(const Port& port, Picos now) {
  return port.busy_until <= now && (port.waiting | port.paused | port.to_announce) == 0;
}

}  // namespace

Network::Network(const Scenario& scenario, const Plan& plan, EventQueue& events)
    : config_(scenario.switches),
      routing_(plan.routing),
      events_(events),
      hosts_(plan.graph.hosts()),
      edges_(plan.graph.edges().size()),
      lossless_(config_.pfc ? SetOf(config_.lossless) : uint8_t{0}),
      strict_(SetOf(config_.strict)),
      random_(SeedFor(scenario.seed, Purpose::kSwitching)),
      faults_(plan.graph, scenario.seed),
      ports_(edges_),
      queues_(edges_ * roce::kPriorities),
      intakes_(edges_ * roce::kPriorities),
      switches_(plan.graph.switches()) {
  for (size_t i = 0; i < switches_.size(); ++i) {
    switches_[i].salt = SeedFor(scenario.seed, Purpose::kHashing, i);
  }
  for (size_t i = 0; i < ports_.size(); ++i) {
    const Edge& edge = plan.graph.edges()[i];
    Port& port = ports_[i];
    port.from = static_cast<uint16_t>(edge.from);
    port.to = static_cast<uint16_t>(edge.to);
    port.from_host = plan.graph.IsHost(edge.from);
    port.to_host = plan.graph.IsHost(edge.to);
    port.delay = edge.delay;
    port.serializer = Serializer(edge.rate);
    port.max_frame_bytes =
        static_cast<uint16_t>(std::min(edge.mtu + roce::kEthernetBytes, roce::kMaxFrameBytes));
    port.headroom = HeadroomFor(edge);
    port.watched = !edge.fault.empty();
  }
}

void Network::AddTap(uint32_t edge, const Tap& tap) {
  taps_.emplace(edge / 2, &tap);
  ports_[edge].watched = ports_[Reverse(edge)].watched = true;
}

// This and the next two run for every hop, so all that they call but the rare is built into them.
[[gnu::flatten]] void Network::Offer(uint32_t edge, Frame* frame) {
  if (DropIfOversize(ports_[edge], frame)) return;
  IsFree(ports_[edge], events_.now()) ? Transmit(edge, frame) : Append(edge, frame);
}

[[gnu::flatten]] void Network::OnArrival(uint32_t edge, Frame* frame) {
  Port& port = ports_[edge];
  if (DropIfOversize(port, frame)) return;
  if (IsFree(port, events_.now())) return Transmit(edge, frame);
  if (!Admit(edge, *frame)) return pool_.Return(frame);
  Append(edge, frame);
  ChangeQueuedBytes(port, frame->bytes);
  if (port.busy_until <= events_.now()) {
    Serve(edge);
  } else if (HasWork(port)) {
    WakeWhenIdle(edge, frame);
  }
  port.peak_bytes = std::max(port.peak_bytes, port.queued_bytes);
}

[[gnu::flatten, gnu::noinline]] void Network::Serve(uint32_t edge) {
  Port& port = ports_[edge];
  if (!HasWork(port)) return;
  Frame* next = nullptr;
  if (port.busy_until <= events_.now()) {
    if (port.to_announce != 0) {
      SendPauseFrame(edge);
    } else {
      next = SendFromQueue(edge);
    }
    if (!HasWork(port)) return;
  }
  WakeWhenIdle(edge, next);
}

uint32_t Network::Route(uint32_t node, const Frame& frame, Picos arrival) {
  const std::span<const uint32_t> choices = routing_.Choices(node, frame.destination);
  if (choices.size() == 1) return choices.front();
  if (config_.balancing == Balancing::kSpray) return choices[random_.Below(choices.size())];
  Switch& at = SwitchAt(node);
  uint64_t bits = roce::Mix(frame.five_tuple() ^ at.salt);
  if (config_.balancing == Balancing::kFlowlet) bits = FlowletChoice(at, bits, arrival);
  return choices[Reduce(bits, choices.size())];
}

// As in hardware, flows whose hashes collide share a slot.
[[gnu::noinline]] uint64_t Network::FlowletChoice(Switch& at, uint64_t hash, Picos arrival) {
  at.flowlets.resize(kFlowletSlots);
  Flowlet& flowlet = at.flowlets[hash % kFlowletSlots];
  if (flowlet.ends_at <= arrival) flowlet.choice = random_.Bits();
  flowlet.ends_at = std::max(flowlet.ends_at, arrival + config_.flowlet_gap);
  return flowlet.choice;
}

bool Network::DropIfOversize(Port& port, Frame* frame) {
  if (frame->bytes <= port.max_frame_bytes) [[likely]] {
    return false;
  }
  ++port.drops.oversize;
  pool_.Return(frame);
  return true;
}

bool Network::Admit(uint32_t edge, const Frame& frame) {
  Port& egress = ports_[edge];
  Switch& at = SwitchAt(egress.from);
  const uint64_t free = config_.buffer - at.used_bytes;
  if (IsLossless(frame.priority())) {
    Intake& intake = intakes_[Index(frame.ingress, frame.priority())];
    if (intake.headroom_bytes != 0 || frame.bytes > free ||
        intake.shared_bytes + frame.bytes > PauseThreshold(at.used_bytes)) {
      return AdmitToHeadroom(egress, frame);
    }
    intake.shared_bytes += frame.bytes;
  } else if (frame.bytes > free || static_cast<double>(queue(edge, frame.priority()).bytes) >=
                                       config_.alpha * static_cast<double>(free)) {
    ++egress.drops.buffer;
    return false;
  }
  at.used_bytes += frame.bytes;
  return true;
}

void Network::Release(Port& egress, const Frame& frame) {
  ChangeQueuedBytes(egress, -int64_t{frame.bytes});
  Switch& at = SwitchAt(egress.from);
  if (!IsLossless(frame.priority())) {
    at.used_bytes -= frame.bytes;
    return;
  }
  Intake& intake = intakes_[Index(frame.ingress, frame.priority())];
  const uint32_t from_headroom = std::min<uint32_t>(intake.headroom_bytes, frame.bytes);
  intake.headroom_bytes -= from_headroom;
  intake.shared_bytes -= frame.bytes - from_headroom;
  at.used_bytes -= frame.bytes - from_headroom;
  if (intake.stopping && intake.headroom_bytes == 0) {
    ResumeIfDrained(frame.ingress, frame.priority());
  }
}

void Network::Append(uint32_t edge, Frame* frame) {
  FrameQueue& queue = queues_[Index(edge, frame->priority())];
  frame->next = nullptr;
  (queue.first == nullptr ? queue.first : queue.last->next) = frame;
  queue.last = frame;
  queue.bytes += frame->bytes;
  ports_[edge].waiting |= BitOf(frame->priority());
}

void Network::ChangeQueuedBytes(Port& port, int64_t change) {
  port.queued_byte_picos = port.QueuedBytePicos(events_.now());
  port.queue_changed_at = events_.now();
  port.queued_bytes += change;
}

uint32_t Network::NextPriority(Port& port) const {
  const uint32_t ready = port.waiting & ~port.paused;
  if ((ready & strict_) != 0) return std::bit_width(ready & strict_) - 1;
  const uint32_t later = ready & ~1U << port.last_turn;
  const uint32_t priority = std::countr_zero(later != 0 ? later : ready);
  port.last_turn = static_cast<uint8_t>(priority);
  return priority;
}

// Returns the frame behind the one sent.
Frame* Network::SendFromQueue(uint32_t edge) {
  Port& port = ports_[edge];
  const uint32_t priority = NextPriority(port);
  FrameQueue& queue = queues_[Index(edge, priority)];
  Frame* frame = std::exchange(queue.first, queue.first->next);
  queue.bytes -= frame->bytes;
  if (queue.first == nullptr) port.waiting ^= BitOf(priority);
  if (!port.from_host) {
    MarkIfCongested(port, queue.bytes, *frame);
    Release(port, *frame);
  }
  Transmit(edge, frame);
  if (queue.first != nullptr) __builtin_prefetch(queue.first);
  return queue.first;
}

// RED on the queue that a frame leaves behind.
void Network::MarkIfCongested(Port& port, uint64_t queued, Frame& frame) {
  const bool capable = (frame.traffic_class & roce::kEcnMask) != 0;
  if (!capable || !config_.ecn || queued <= config_.kmin) return;
  if (queued <= config_.kmax &&
      random_.Share() * static_cast<double>(config_.kmax - config_.kmin) >=
          config_.pmax * static_cast<double>(queued - config_.kmin)) {
    return;
  }
  frame.traffic_class |= roce::kEcnMarked;
  ++port.ecn_marks;
}

void Network::Transmit(uint32_t edge, Frame* frame) {
  Port& port = ports_[edge];
  Occupy(port, frame->bytes);
  ++port.frames;
  if (port.watched) [[unlikely]] {
    return TransmitWatched(edge, frame);
  }
  Launch(edge, frame, port.busy_until + port.delay);
}

[[gnu::noinline]] void Network::TransmitWatched(uint32_t edge, Frame* frame) {
  Port& port = ports_[edge];
  if (taps_.contains(edge / 2)) Record(edge, frame->UnpackWhole(frame_));
  const Picos due = port.busy_until + port.delay;
  if (!faults_.On(edge)) return Launch(edge, frame, due);
  const LinkFaults::Outcome outcome = faults_.Apply(edge, events_.now(), frame, pool_);
  port.ecn_marks += outcome.marked ? 1 : 0;
  port.drops.fault += outcome.arrivals.empty() ? 1 : 0;
  for (const auto& [arriving, delay] : outcome.arrivals) Launch(edge, arriving, due + delay);
}

// The next switch chooses its way now, so that the event says which port to fetch into the cache.
void Network::Launch(uint32_t edge, Frame* frame, Picos arrival) {
  const Port& port = ports_[edge];
  frame->ingress = edge;
  if (port.to_host) {
    __builtin_prefetch(frame->contents);
    __builtin_prefetch(&frame->contents->body);
    return events_.Push(arrival, EventKind::kAtHost, port.to, frame);
  }
  events_.Push(arrival, EventKind::kAtSwitch, Route(port.to, *frame, arrival), frame);
}

void Network::Record(uint32_t edge, roce::Bytes frame) {
  for (auto [tap, end] = taps_.equal_range(edge / 2); tap != end; ++tap) {
    tap->second->record(events_.now(), frame);
  }
}

}  // namespace uroce::sim::fabric

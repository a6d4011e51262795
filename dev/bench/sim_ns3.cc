// Forwards packets in ns-3, for `tools/dev bench sim`, which alone builds this. It reads lines of
//
//   link NODE NODE BITS_PER_SECOND DELAY_NS
//   flow NODE NODE PACKETS BYTES PACKETS_PER_ACK ACK_BYTES
//
// where nodes are numbers and sizes are UDP payloads, and prints the packet-hops and CPU seconds.
// ns-3 does as little as it can: static routes on the paths in use, no queue discs, checksums,
// payload bytes or congestion control, and queues that never fill. Its setup is not timed.

#include <ns3/core-module.h>
#include <ns3/internet-module.h>
#include <ns3/point-to-point-module.h>

#include <ctime>
#include <deque>
#include <iostream>
#include <map>
#include <random>
#include <set>

namespace {

constexpr uint16_t kFirstPort = 1000;
constexpr uint32_t kHeaderBytes = 2 + 20 + 8;  // PPP, IPv4 and UDP.

struct Neighbour {
  uint32_t node;
  uint32_t interface;  // That leads to it.
  ns3::Ipv4Address address;
};

struct Node {
  ns3::Ptr<ns3::Node> node;
  std::vector<Neighbour> neighbours;
  ns3::Ipv4Address address;
  ns3::DataRate rate;
  std::set<uint32_t> routed;
};

struct Flow {
  uint32_t from = 0;
  uint32_t to = 0;
  uint64_t packets = 0;
  uint32_t bytes = 0;
  double packets_per_ack = 0;
  uint32_t ack_bytes = 0;

  ns3::Ptr<ns3::Socket> sender;
  ns3::Ptr<ns3::Socket> receiver;
  ns3::Time gap;
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t acks_sent = 0;
  uint64_t acks_received = 0;
  uint64_t hops = 0;

  void Send() {
    sender->Send(ns3::Create<ns3::Packet>(bytes));
    if (++sent < packets) ns3::Simulator::Schedule(gap, &Flow::Send, this);
  }

  void Receive(ns3::Ptr<ns3::Socket>) {
    receiver->Recv();
    if (static_cast<double>(++received) < static_cast<double>(acks_sent + 1) * packets_per_ack) {
      return;
    }
    ++acks_sent;
    receiver->Send(ns3::Create<ns3::Packet>(ack_bytes));
  }

  void ReceiveAck(ns3::Ptr<ns3::Socket>) {
    sender->Recv();
    ++acks_received;
  }
};

class Network {
 public:
  Network() {
    stack_.SetIpv6StackInstall(false);
    stack_.SetRoutingHelper(routing_);
    addresses_.SetBase("10.0.0.0", "255.255.255.252");
  }

  void AddLink(uint32_t a, uint32_t b, uint64_t rate, uint64_t delay_ns) {
    ns3::PointToPointHelper cable;
    cable.SetDeviceAttribute("DataRate", ns3::DataRateValue(rate));
    cable.SetDeviceAttribute("Mtu", ns3::UintegerValue(9000));
    cable.SetChannelAttribute("Delay", ns3::TimeValue(ns3::NanoSeconds(delay_ns)));
    cable.SetQueue("ns3::DropTailQueue", "MaxSize", ns3::StringValue("10000000p"));
    cable.DisableFlowControl();  // Or each device would get a queue disc.
    const ns3::Ipv4InterfaceContainer ends =
        addresses_.Assign(cable.Install(At(a).node, At(b).node));
    addresses_.NewNetwork();
    for (const uint32_t end : {0, 1}) {
      Node& node = At(end == 0 ? a : b);
      node.neighbours.push_back({end == 0 ? b : a, ends.Get(end).second, ends.GetAddress(1 - end)});
      node.address = ends.GetAddress(end);
      node.rate = rate;
    }
  }

  void Start(Flow& flow, uint16_t port) {
    flow.hops = Route(flow.from, flow.to);
    Route(flow.to, flow.from);
    flow.sender = Connect(flow.from, port, flow.to, port + 1);
    flow.receiver = Connect(flow.to, port + 1, flow.from, port);
    flow.sender->SetRecvCallback(ns3::MakeCallback(&Flow::ReceiveAck, &flow));
    flow.receiver->SetRecvCallback(ns3::MakeCallback(&Flow::Receive, &flow));
    flow.gap = At(flow.from).rate.CalculateBytesTxTime(flow.bytes + kHeaderBytes);
    ns3::Simulator::ScheduleNow(&Flow::Send, &flow);
  }

 private:
  Node& At(uint32_t number) {
    Node& node = nodes_[number];
    if (!node.node) {
      node.node = ns3::CreateObject<ns3::Node>();
      stack_.Install(node.node);
    }
    return node;
  }

  ns3::Ptr<ns3::Socket> Connect(uint32_t from, uint16_t port, uint32_t to, uint16_t peer_port) {
    const auto socket =
        ns3::Socket::CreateSocket(At(from).node, ns3::UdpSocketFactory::GetTypeId());
    socket->Bind(ns3::InetSocketAddress(At(from).address, port));
    socket->Connect(ns3::InetSocketAddress(At(to).address, peer_port));
    return socket;
  }

  // Sets up one of the shortest paths, and returns its length.
  uint32_t Route(uint32_t from, uint32_t to) {
    std::map<uint32_t, uint32_t> distance = {{to, 0}};
    for (std::deque<uint32_t> queue = {to}; !queue.empty(); queue.pop_front()) {
      for (const Neighbour& next : At(queue.front()).neighbours) {
        if (distance.emplace(next.node, distance[queue.front()] + 1).second) {
          queue.push_back(next.node);
        }
      }
    }
    for (uint32_t here = from; here != to && At(here).routed.insert(to).second;) {
      std::vector<Neighbour> closer;
      for (const Neighbour& next : At(here).neighbours) {
        if (distance[next.node] < distance[here]) closer.push_back(next);
      }
      const Neighbour& next = closer[random_() % closer.size()];
      routing_.GetStaticRouting(At(here).node->GetObject<ns3::Ipv4>())
          ->AddHostRouteTo(At(to).address, next.address, next.interface);
      here = next.node;
    }
    return distance[from];
  }

  ns3::Ipv4StaticRoutingHelper routing_;
  ns3::InternetStackHelper stack_;
  ns3::Ipv4AddressHelper addresses_;
  std::map<uint32_t, Node> nodes_;
  std::mt19937 random_;
};

}  // namespace

int main(int argc, char** argv) {
  ns3::CommandLine().Parse(argc, argv);  // For --SchedulerType.
  Network network;
  std::deque<Flow> flows;
  for (std::string word; std::cin >> word;) {
    if (word == "link") {
      uint32_t a = 0;
      uint32_t b = 0;
      uint64_t rate = 0;
      uint64_t delay_ns = 0;
      std::cin >> a >> b >> rate >> delay_ns;
      network.AddLink(a, b, rate, delay_ns);
    } else {
      Flow& flow = flows.emplace_back();
      std::cin >> flow.from >> flow.to >> flow.packets >> flow.bytes >> flow.packets_per_ack >>
          flow.ack_bytes;
      network.Start(flow, static_cast<uint16_t>(kFirstPort + 2 * flows.size()));
    }
  }

  const std::clock_t start = std::clock();
  ns3::Simulator::Run();
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;

  uint64_t packet_hops = 0;
  for (const Flow& flow : flows) {
    if (flow.received != flow.packets || flow.acks_received != flow.acks_sent) {
      std::cerr << "packets were lost between nodes " << flow.from << " and " << flow.to << "\n";
      return 1;
    }
    packet_hops += flow.hops * (flow.received + flow.acks_received);
  }
  std::cout << packet_hops << " " << seconds << "\n";
  ns3::Simulator::Destroy();
}

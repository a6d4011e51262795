// Changes one field of a good capture, or drops, repeats or swaps one frame, and holds the checker
// to a referee's opinion of the result.

#include <glob.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <functional>

#include "roce/mix.h"
#include "roce/wire/frame_builder.h"
#include "roce/wire/icrc.h"
#include "tests/check/referee.h"
#include "tools/capture/decode.h"
#include "tools/capture/reader.h"
#include "tools/check/checker.h"

namespace uroce::check {
namespace {

struct Recorded : Sent {
  roce::Envelope envelope;
  int64_t time_ns = 0;
  std::vector<uint8_t> frame;

  void Build() { frame = BuildFrame(envelope, *this, std::vector<uint8_t>(bytes)); }
  uint8_t* bth() {
    const size_t ip_bytes = envelope.source.IsIpv4() ? roce::kIpv4Bytes : roce::kIpv6Bytes;
    return &frame[roce::kEthernetBytes + ip_bytes + roce::kUdpBytes];
  }
  void Reseal() {
    const roce::MutableBytes datagram = roce::MutableBytes(frame).subspan(roce::kEthernetBytes);
    roce::StoreRaw(datagram.last(roce::kIcrcBytes).data(), roce::ComputeIcrc(datagram));
  }
};
using Exchange = std::vector<Recorded>;

bool IsLegal(const Exchange& exchange) {
  return IsLegal(std::vector<Sent>(exchange.begin(), exchange.end()));
}

// The longest start of a capture that is a flawless and finished exchange of two RC QPs.
Exchange FlawlessPartOf(const std::string& path) {
  constexpr size_t kMostFrames = 120;
  const auto reader = capture::Reader::Open(path);
  Exchange exchange;
  while (const capture::Frame* frame =
             exchange.size() < kMostFrames ? (*reader)->Next() : nullptr) {
    const roce::Packet& packet = frame->packet;
    if (packet.destination_qp == roce::kManagementQp) continue;
    const bool from_a = exchange.empty() || packet.envelope.source == exchange[0].envelope.source;
    exchange.push_back({{packet, from_a, frame->payload_bytes}, packet.envelope, frame->time_ns});
    exchange.back().envelope.vlan = roce::kNoVlan;
    exchange.back().Build();
  }
  while (!exchange.empty() && !(exchange.back().info().Has(roce::kResponse) && IsLegal(exchange))) {
    exchange.pop_back();
  }
  return exchange;
}

std::vector<std::pair<std::string, Exchange>> GoodExchanges(const std::string& folders) {
  glob_t found{};
  glob((UROCE_SOURCE_DIR "/" + folders + "/*.pcap").c_str(), GLOB_BRACE, nullptr, &found);
  std::vector<std::pair<std::string, Exchange>> all;
  for (const std::string path : std::span(found.gl_pathv, found.gl_pathc)) {
    Exchange exchange = FlawlessPartOf(path);
    if (!exchange.empty()) all.emplace_back(path.substr(path.rfind('/') + 1), std::move(exchange));
  }
  globfree(&found);
  return all;
}

Result Judge(const Exchange& exchange) {
  Checker checker({});
  uint64_t number = 0;
  for (const Recorded& packet : exchange) {
    const auto size = static_cast<uint32_t>(packet.frame.size());
    capture::Frame frame{.number = ++number, .time_ns = packet.time_ns, .wire_bytes = size};
    Decode({.bytes = packet.frame, .wire_bytes = size, .link_type = 1}, frame);
    checker.Add(frame);
  }
  return checker.Finish();
}

// A value of so many bits that differs by one, by one bit, or at random.
template <typename T>
void Change(T& value, int bits, uint64_t random) {
  const uint64_t mask = ~uint64_t{0} >> (64 - bits);
  const uint64_t old = value;
  const uint64_t choices[] = {old + 1, old - 1, old ^ uint64_t{1} << (random >> 8) % bits,
                              old + 1 + (random >> 8) % mask};
  value = static_cast<T>(choices[random % 4] & mask);
}

struct FieldChange {
  const char* name;
  uint16_t header;  // The traits that bring the field, or 0.
  std::function<void(Recorded&, uint64_t random)> apply;
  bool breaks_framing = false;  // It changes the bytes, in a way that no packet may be changed.
};

std::vector<FieldChange> FieldChanges() {
  using roce::kAeth, roce::kAtomicEth, roce::kImmediate, roce::kReth, roce::Psn;
  return {
      {"opcode", 0, [](Recorded& p, uint64_t r) { Change(p.opcode, r >> 63 != 0 ? 5 : 8, r); }},
      {"PSN", 0,
       [](Recorded& p, uint64_t r) {
         uint32_t psn = p.psn.value();
         Change(psn, 24, r);
         p.psn = Psn(psn);
       }},
      {"QP", 0, [](Recorded& p, uint64_t r) { Change(p.destination_qp, 24, r); }},
      {"size", 0, [](Recorded& p, uint64_t r) { Change(p.bytes, 13, r); }},
      {"AckReq", 0, [](Recorded& p, uint64_t) { p.ack_request = !p.ack_request; }},
      {"solicited", 0, [](Recorded& p, uint64_t) { p.solicited = !p.solicited; }},
      {"source port", 0, [](Recorded& p, uint64_t r) { Change(p.envelope.source_port, 16, r); }},
      {"address", kReth | kAtomicEth, [](Recorded& p, uint64_t r) { Change(p.address, 64, r); }},
      {"rkey", kReth | kAtomicEth, [](Recorded& p, uint64_t r) { Change(p.rkey, 32, r); }},
      {"length", kReth, [](Recorded& p, uint64_t r) { Change(p.length, 32, r); }},
      {"operand", kAtomicEth, [](Recorded& p, uint64_t r) { Change(p.swap_or_add, 64, r); }},
      {"syndrome", kAeth, [](Recorded& p, uint64_t r) { Change(p.syndrome, 7, r); }},
      {"MSN", kAeth, [](Recorded& p, uint64_t r) { Change(p.msn, 24, r); }},
      {"immediate", kImmediate, [](Recorded& p, uint64_t r) { Change(p.immediate, 32, r); }},
      {"version", 0,
       [](Recorded& p, uint64_t r) {
         p.bth()[1] |= static_cast<uint8_t>(1 + r % 15);
         p.Reseal();
       },
       true},
      {"ICRC", 0, [](Recorded& p, uint64_t r) { Change(p.frame.back(), 8, r); }, true},
      {"UDP length", 0,
       [](Recorded& p, uint64_t r) {
         Change(p.bth()[-3], 8, r);
         p.Reseal();
       },
       true},
  };
}

// Other people's captures are a sample of their own, so that ours fare the same without them.
class Mutants : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (exchanges.empty()) GTEST_SKIP() << GetParam() << " has no captures";
  }

  const std::vector<std::pair<std::string, Exchange>> exchanges = GoodExchanges(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Of, Mutants, testing::Values("pcaps{,/soft-roce}", "../shared/captures/*"),
                         [](const auto& each) { return each.index == 0 ? "Ours" : "Others"; });

TEST_P(Mutants, ThoseThatBreakARuleAreCaughtAndNoLegalOneIs) {
  const bool verbose = std::getenv("UROCE_SHOW_MUTANTS") != nullptr;
  uint64_t random = 1;
  size_t legal = 0, illegal = 0, violations = 0, gaps = 0;
  for (const auto& [name, good] : exchanges) {
    const Result unchanged = Judge(good);
    ASSERT_EQ(unchanged.Count(Class::kViolation) + unchanged.Count(Class::kGap), 0U) << name;
    for (size_t at = 0; at < good.size(); ++at) {
      for (const FieldChange& change : FieldChanges()) {
        if (change.header != 0 && !good[at].info().Has(change.header)) continue;
        Exchange mutant = good;
        change.apply(mutant[at], random = roce::Mix(random));
        if (!change.breaks_framing) mutant[at].Build();
        const std::string what = absl::StrCat(name, " frame ", at + 1, ": ", change.name, " to ",
                                              Describe(mutant[at], mutant[at].bytes), " from ",
                                              Describe(good[at], good[at].bytes));
        const Result result = Judge(mutant);
        if (!change.breaks_framing && IsLegal(mutant)) {
          ++legal;
          EXPECT_EQ(result.Count(Class::kViolation) + result.Count(Class::kGap), 0U) << what;
          continue;
        }
        ++illegal;
        // Where missing frames would explain the mutant, the checker may call it no more than a
        // gap.
        if (!result.conforms()) {
          ++violations;
        } else if (result.Count(Class::kGap) > 0) {
          ++gaps;
        } else if (verbose) {
          std::printf("missed: %s\n", what.c_str());
        }
      }
    }
  }
  std::printf("%zu captures, %zu legal mutants; of %zu others, %zu have violations and %zu gaps\n",
              exchanges.size(), legal, illegal, violations, gaps);
  EXPECT_GT(legal, 300U);
  EXPECT_GE(1000 * (violations + gaps), 989 * illegal);
  EXPECT_GE(100 * violations, 70 * illegal);
}

// A network may do each of these, and so may a capture.
TEST_P(Mutants, NoDropRepeatOrSwapIsAViolation) {
  size_t mutants = 0;
  for (const auto& [name, good] : exchanges) {
    for (size_t at = 0; at < good.size(); ++at) {
      const auto offset = static_cast<ptrdiff_t>(at);
      Exchange dropped = good, repeated = good, swapped = good;
      dropped.erase(dropped.begin() + offset);
      repeated.insert(repeated.begin() + offset, good[at]);
      std::swap(swapped[at].frame, swapped[std::min(at + 1, good.size() - 1)].frame);
      for (const auto& [how, mutant] :
           {std::pair("drop", &dropped), {"repeat", &repeated}, {"swap", &swapped}}) {
        EXPECT_TRUE(Judge(*mutant).conforms()) << name << ": " << how << " frame " << at + 1;
        ++mutants;
      }
    }
  }
  std::printf("%zu mutants\n", mutants);
  EXPECT_GT(mutants, 200U);
}

}  // namespace
}  // namespace uroce::check

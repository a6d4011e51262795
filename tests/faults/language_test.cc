#include "faults/language.h"

#include <gtest/gtest.h>

#include "tests/faults/specs.h"

namespace uroce::faults {
namespace {

using namespace std::chrono_literals;

TEST(FaultLanguage, TakesEachSpellingOfOneFault) {
  EXPECT_TRUE(Parse({}).empty());
  EXPECT_DOUBLE_EQ(Parse({"loss=5%"})[0].probability, 0.05);
  EXPECT_EQ(Parse({"delay=1.5ms"})[0].time, 1500us);
  EXPECT_EQ(Parse({"loss"}), Parse({"loss=100%"}));
  EXPECT_EQ(Parse({"loss=25%,qp=18,op=send-only"}), Parse({" QP = 0x12, Loss=0.25,op=SEND_ONLY,"}));
  EXPECT_EQ(Parse({"loss=1%,delay=2ms,dir=tx"}), Parse({"delay=2ms,dir=tx", "loss=1%,dir=tx"}));
  EXPECT_EQ(Parse({"fail=ibv_create_qp_ex"}), Parse({"fail=create_qp,errno=enomem"}));
  EXPECT_NE(Parse({"loss,packet=3"}), Parse({"loss,packet=3-"}));
}

TEST(FaultLanguage, ListsTheFaultsOnce) {
  const std::string message(ParseFaults(Specs{"bogus"}).status().message());
  EXPECT_NE(message.find("blackhole"), std::string::npos);
  EXPECT_EQ(message.find("blackhole"), message.rfind("blackhole"));
}

TEST(FaultLanguage, RefusesWithThePlaceAndTheNearestWord) {
  const std::pair<Specs, std::string> cases[] = {
      {{"lsos=1%"}, "'lsos=1%', column 1: unknown fault 'lsos': the nearest is 'loss'"},
      {{"loss=1%,dri=tx"}, "column 9: unknown word 'dri': the nearest is 'dir'"},
      {{"loss,op=send+akc"}, "column 6: unknown operation 'akc': the nearest is 'ack'"},
      {{"fail=regmr"}, "the nearest is 'reg_mr'"},
      {{"fail=reg_mr,errno=NOMEM"}, "the nearest is 'ENOMEM'"},
      {{"kill"}, "kill needs a call to strike at"},
      {{"loss,call=2"}, "call does not go with loss, unless at= names a call"},
      {{"fail=reg_mr,at=post_send"}, "at does not go with fail"},
      {{"fail=reg_mr,site=xyz"}, "is not a site"},
      {{"status=RETRY_EXC,at=post_send"}, "the nearest is 'RETRY_EXC_ERR'"},
      {{"status=RETRY_EXC_ERR,at=reg_mr"}, "status goes with at=post_send"},
      {{"status=RETRY_EXC_ERR,at=post_recv"}, "the status of a receive is"},
      {{"drop=1%"}, "loss, "},
      {{"loss=0,5%"}, "column 8: a comma ends the value of loss: write decimals with a point"},
      {{"down"}, "the nearest is 'link-down'"},
      {{""}, "it is empty"},
      {{"qp=18"}, "no fault"},
      {{"loss="}, "as in loss=1%"},
      {{"loss=5"}, "as in loss=5%"},
      {{"loss=101%"}, "not a probability"},
      {{"loss=-1%"}, "not a probability"},
      {{"loss=nan"}, "not a probability"},
      {{"loss=5%%"}, "not a probability"},
      {{"delay"}, "as in delay=2ms"},
      {{"delay=5"}, "0 to 1s"},
      {{"delay=1001ms"}, "0 to 1s"},
      {{"delay=inf"}, "0 to 1s"},
      {{"rate=0"}, "10k to 10T"},
      {{"loss,packet=0"}, "from 1 up"},
      {{"loss,packet=5-3"}, "from 1 up"},
      {{"loss,packet=1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1+1"}, "at most 16"},
      {{"loss,burst=0"}, "from 1 to"},
      {{"loss,ip=host"}, "not an IPv4 or IPv6"},
      {{"loss\nqp=1"}, "column 5: a control character"},
      {{"partition=1"}, "takes no value"},
      {{"power-off,host=1,device=0"}, "device does not go with power-off"},
      {{"loss,host=0"}, "'0' is not a number from 1"},
      {{"link-down,qp=3"}, "column 11: qp does not go with link-down"},
      {{"loss,queue=1K"}, "queue does not go with loss"},
      {{"loss,every=1s"}, "column 6: every is at least 1ms and needs a shorter for"},
      {{"loss,op=ack,op=nak"}, "join its values with +"},
      {{"loss=1%", "loss=2%"}, "twice, also in 'loss=1%'"}};
  for (const auto& [specs, expected] : cases) {
    const std::string message(ParseFaults(specs).status().message());
    EXPECT_NE(message.find(expected), std::string::npos) << specs[0] << " gave: " << message;
  }
}

TEST(FaultLanguage, ListsTheFaultsOnlyOnce) {
  const std::string message(ParseFaults(Specs{"none"}).status().message());
  ASSERT_NE(message.find("duplicate"), std::string::npos);
  EXPECT_EQ(message.find("duplicate"), message.rfind("duplicate")) << message;
}

TEST(FaultLanguage, AWindowOpensAndShuts) {
  const Window window = Parse({"loss,after=2s,for=1s,every=5s"})[0].limits.window;
  roce::Duration age{};
  for (const auto& [change, open] : {std::pair(2s, true), {3s, false}, {7s, true}, {8s, false}}) {
    EXPECT_EQ(window.NextChange(age), change);
    EXPECT_EQ(window.IsOpen(change - 1ns), !open);
    EXPECT_EQ(window.IsOpen(age = change), open);
  }
  EXPECT_EQ(Parse({"loss,for=1s"})[0].limits.window.NextChange(1s), std::nullopt);
}

}  // namespace
}  // namespace uroce::faults

// What a device may send on the frame socket: lengths, the time, and the agent's protocol.

#include "pmd/ipc/os/frame_stream.h"
#include "tests/fuzz/fuzzers.h"
#include "tools/conform/protocol_text.h"

namespace uroce::fuzz {

bool FuzzFrameSocket(Input input) {
  using conform::Command, conform::kCommandNames, conform::ParseRequest, conform::Request;
  int ends[2];
  Require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0, "there is no socket");
  pmd::FrameStream stream{pmd::Descriptor(ends[0])};
  const std::string bytes = input.Rest();
  send(ends[1], bytes.data(), bytes.size(), MSG_DONTWAIT);
  close(ends[1]);

  bool understood = false;
  while (const std::optional<pmd::FrameStream::Message> message = stream.Take()) {
    understood |= pmd::ParseTimeLine(message->bytes).has_value();
    std::vector<uint8_t> data(2);
    for (size_t command = 0; command < kCommandNames.size(); ++command) {
      understood |= ParseReply(static_cast<Command>(command), message->bytes, data).error == 0;
    }
    const std::optional<Request> request = ParseRequest(message->bytes, data);
    if (!request) continue;
    const std::string text = TextOf(*request, data);
    const std::optional<Request> again = ParseRequest(text, data);
    Require(again && TextOf(*again, data) == text, "a request changes when it is written and read");
    understood = true;
  }
  Require(!stream.problem().empty(), "the stream has ended with no reason");
  return understood;
}

Seeds FrameSocketSeeds() {
  Seeds seeds;
  for (const std::string line :
       {"time 1000", "ok qp=17 rkey=0x12 rkey_stale=3", "ok data=6162", "ok id=1 status=5",
        "open type=2 needs=write,cm", "fill offset=1 length=2 data=6162", "send id=1 opcode=2"}) {
    seeds.push_back(Choices({0, 0, 0, 14}) + std::string(14, 1) +
                    Choices({0x80, 0, 0, static_cast<int>(line.size())}) + line);
  }
  return seeds;
}

}  // namespace uroce::fuzz

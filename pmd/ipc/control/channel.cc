#include "pmd/ipc/control/channel.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "pmd/ipc/os/standard_streams.h"

namespace uroce::pmd {
namespace {

struct Header {
  uint16_t version;
  uint16_t type;
  int32_t error;
  uint32_t body_bytes;
};

struct alignas(cmsghdr) Rights {
  char bytes[CMSG_SPACE(sizeof(int) * kMaxMessageDescriptors)] = {};
};

int FlagsFor(Channel::Wait wait) { return wait == Channel::Wait::kYes ? 0 : MSG_DONTWAIT; }

// Returns false if the process has no number left for one of them.
bool TakeDescriptors(msghdr& received, std::vector<Descriptor>& descriptors) {
  bool complete = (received.msg_flags & MSG_CTRUNC) == 0;
  for (cmsghdr* item = CMSG_FIRSTHDR(&received); item != nullptr;
       item = CMSG_NXTHDR(&received, item)) {
    if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(int)) {
      const int fd = AvoidStandardStreams(roce::LoadRaw<int>(CMSG_DATA(item) + at));
      complete &= descriptors.emplace_back(fd).valid();
    }
  }
  return complete;
}

}  // namespace

bool Message::Attach(std::span<const int> fds) {
  for (const int fd : fds) {
    if (!descriptors.emplace_back(fcntl(fd, F_DUPFD_CLOEXEC, 0)).valid()) return false;
  }
  return true;
}

std::pair<Channel, Channel> Channel::Pair() {
  int fds[2] = {-1, -1};
  socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds);
  Descriptor first(AvoidStandardStreams(fds[0]));
  Descriptor second(AvoidStandardStreams(fds[1]));
  if (!first.valid() || !second.valid()) return {};
  return {Channel(std::move(first)), Channel(std::move(second))};
}

int Channel::Send(const Message& message, Wait wait) const {
  if (message.body.size() + message.text.size() > kMaxMessageBytes ||
      message.descriptors.size() > kMaxMessageDescriptors) {
    return EMSGSIZE;
  }
  Header header{kProtocolVersion, message.type, message.error,
                static_cast<uint32_t>(message.body.size())};
  iovec parts[] = {{&header, sizeof header},
                   {const_cast<char*>(message.body.data()), message.body.size()},
                   {const_cast<char*>(message.text.data()), message.text.size()}};
  msghdr datagram{.msg_iov = parts, .msg_iovlen = std::size(parts)};
  Rights rights;
  if (const size_t count = message.descriptors.size(); count > 0) {
    datagram.msg_control = rights.bytes;
    datagram.msg_controllen = CMSG_SPACE(sizeof(int) * count);
    cmsghdr* item = CMSG_FIRSTHDR(&datagram);
    *item = {CMSG_LEN(sizeof(int) * count), SOL_SOCKET, SCM_RIGHTS};
    for (size_t i = 0; i < count; ++i) {
      roce::StoreRaw(CMSG_DATA(item) + i * sizeof(int), message.descriptors[i].get());
    }
  }
  if (TEMP_FAILURE_RETRY(sendmsg(fd(), &datagram, MSG_NOSIGNAL | FlagsFor(wait))) >= 0) return 0;
  return errno == EPIPE ? ECONNRESET : errno;
}

int Channel::Receive(Message& message, Wait wait) const {
  message = {};
  // Sizing the buffer from a peek keeps it off the small stacks of applications' threads.
  const ssize_t size =
      TEMP_FAILURE_RETRY(recv(fd(), nullptr, 0, MSG_PEEK | MSG_TRUNC | FlagsFor(wait)));
  if (size < 0) return errno;
  if (size == 0) return ECONNRESET;
  Header header{};
  if (size < ssize_t{sizeof header} || size - sizeof header > kMaxMessageBytes) return EPROTO;

  message.body.resize(size - sizeof header);
  iovec parts[] = {{&header, sizeof header}, {message.body.data(), message.body.size()}};
  Rights rights;
  msghdr datagram{.msg_iov = parts,
                  .msg_iovlen = std::size(parts),
                  .msg_control = rights.bytes,
                  .msg_controllen = sizeof rights.bytes};
  if (TEMP_FAILURE_RETRY(recvmsg(fd(), &datagram, MSG_CMSG_CLOEXEC)) < 0) return errno;
  const bool complete = TakeDescriptors(datagram, message.descriptors);
  if (header.version != kProtocolVersion || header.body_bytes > message.body.size()) return EPROTO;
  message.type = header.type;
  message.error = complete ? header.error : EMFILE;
  message.text = message.body.substr(header.body_bytes);
  message.body.resize(header.body_bytes);
  return 0;
}

}  // namespace uroce::pmd

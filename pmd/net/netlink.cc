#include "pmd/net/netlink.h"

#include <sys/socket.h>

#include <cerrno>

namespace uroce::pmd {
namespace {

constexpr size_t kLargestReply = 32768;
constexpr int kMaxNoticesPerTurn = 256;

roce::Bytes SkipAligned(roce::Bytes bytes, size_t length) {
  return bytes.subspan(std::min(bytes.size(), NLMSG_ALIGN(length)));
}

}  // namespace

roce::Bytes Attributes::Find(uint16_t type) const {
  const std::vector<roce::Bytes> values = FindAll(type);
  return values.empty() ? roce::Bytes() : values.front();
}

std::vector<roce::Bytes> Attributes::FindAll(uint16_t type) const {
  std::vector<roce::Bytes> values;
  for (roce::Bytes rest = bytes_; rest.size() >= sizeof(rtattr);) {
    const auto header = LeadingStruct<rtattr>(rest);
    if (header.rta_len < sizeof header || header.rta_len > rest.size()) break;
    if ((header.rta_type & NLA_TYPE_MASK) == type) {
      values.push_back(rest.first(header.rta_len).subspan(sizeof header));
    }
    rest = SkipAligned(rest, header.rta_len);
  }
  return values;
}

std::string Attributes::Text(uint16_t type) const {
  const roce::Bytes value = Find(type);
  return {value.begin(), std::find(value.begin(), value.end(), 0)};
}

roce::Gid Attributes::AddressIn(roce::Bytes four_or_sixteen) {
  if (four_or_sixteen.size() == 4) return roce::Gid::FromIpv4(roce::Load32(four_or_sixteen.data()));
  return LeadingStruct<roce::Gid>(four_or_sixteen);
}

void NetlinkRequest::AddAddress(uint16_t type, const roce::Gid& address) {
  const roce::Bytes value = roce::Bytes(address.bytes).last(address.IsIpv4() ? 4 : 16);
  Add(type, value.data(), value.size());
}

void NetlinkRequest::Add(uint16_t type, const void* value, size_t size) {
  const rtattr header{.rta_len = static_cast<uint16_t>(RTA_LENGTH(size)), .rta_type = type};
  Append(&header, sizeof header);
  Append(value, size);
}

void NetlinkRequest::Nest(uint16_t type, const std::function<void()>& fill) {
  const size_t at = body_.size();
  rtattr header{.rta_type = type};
  Append(&header, sizeof header);
  fill();
  header.rta_len = static_cast<uint16_t>(body_.size() - at);
  std::memcpy(&body_[at], &header, sizeof header);
}

void NetlinkRequest::Append(const void* data, size_t size) {
  const size_t at = body_.size();
  body_.resize(at + NLMSG_ALIGN(size));
  std::memcpy(&body_[at], data, size);
}

Descriptor Netlink::OpenSocket() {
  return Descriptor(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
}

Netlink::Netlink() : socket_(OpenSocket()) {}

int Netlink::Ask(const NetlinkRequest& request, const std::function<void(roce::Bytes)>& on_reply) {
  nlmsghdr header{.nlmsg_len = static_cast<uint32_t>(NLMSG_LENGTH(request.body_.size())),
                  .nlmsg_type = request.type_,
                  .nlmsg_flags = static_cast<uint16_t>(request.flags_ | NLM_F_REQUEST | NLM_F_ACK),
                  .nlmsg_seq = ++sequence_};
  iovec parts[] = {{&header, sizeof header},
                   {const_cast<uint8_t*>(request.body_.data()), request.body_.size()}};
  const msghdr message{.msg_iov = parts, .msg_iovlen = std::size(parts)};
  if (sendmsg(socket_.get(), &message, 0) < 0) return errno;

  uint8_t buffer[kLargestReply];
  while (true) {
    const ssize_t size = recv(socket_.get(), buffer, sizeof buffer, 0);
    if (size < 0) return errno;
    for (roce::Bytes rest(buffer, size); !rest.empty();) {
      const auto reply = LeadingStruct<nlmsghdr>(rest);
      if (reply.nlmsg_len < sizeof reply || reply.nlmsg_len > rest.size()) return EBADMSG;
      const roce::Bytes body = rest.first(reply.nlmsg_len).subspan(sizeof reply);
      rest = SkipAligned(rest, reply.nlmsg_len);
      if (reply.nlmsg_seq != sequence_) continue;
      if (reply.nlmsg_type == NLMSG_ERROR || reply.nlmsg_type == NLMSG_DONE) {
        return -LeadingStruct<int>(body);
      }
      if (on_reply) on_reply(body);
    }
  }
}

NetlinkMonitor::NetlinkMonitor(EventLoop& loop, uint32_t groups, std::function<void()> on_change)
    : socket_(Netlink::OpenSocket()) {
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = groups};
  if (bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return;
  // The listener reads the tables anew, so notices are only discarded and losing some is harmless.
  watch_.emplace(loop, socket_.get(), [this, on_change = std::move(on_change)] {
    for (int i = 0; i < kMaxNoticesPerTurn; ++i) {
      if (recv(socket_.get(), nullptr, 0, 0) < 0 && errno != ENOBUFS) break;
    }
    on_change();
  });
}

}  // namespace uroce::pmd

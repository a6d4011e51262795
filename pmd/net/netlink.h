#pragma once

#include <linux/rtnetlink.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "pmd/ipc/os/descriptor.h"
#include "pmd/server/event_loop.h"
#include "roce/wire/address.h"

namespace uroce::pmd {

// A fixed structure at the start of `bytes`, zero where they end too soon.
template <typename T>
T LeadingStruct(roce::Bytes bytes) {
  T value{};
  std::copy_n(bytes.begin(), std::min(sizeof value, bytes.size()),
              reinterpret_cast<uint8_t*>(&value));
  return value;
}

// A list of netlink attributes. One that is missing reads as empty or zero.
class Attributes {
 public:
  explicit Attributes(roce::Bytes bytes) : bytes_(bytes) {}
  template <typename Header>
  static Attributes After(roce::Bytes message) {
    static_assert(sizeof(Header) % NLMSG_ALIGNTO == 0);
    const roce::Bytes rest = message.subspan(std::min(message.size(), sizeof(Header)));
    return Attributes{rest};
  }

  roce::Bytes Find(uint16_t type) const;
  std::vector<roce::Bytes> FindAll(uint16_t type) const;
  Attributes Nested(uint16_t type) const { return Attributes(Find(type)); }
  uint32_t Number(uint16_t type) const { return LeadingStruct<uint32_t>(Find(type)); }
  std::string Text(uint16_t type) const;
  roce::Gid Address(uint16_t type) const { return AddressIn(Find(type)); }

  static roce::Gid AddressIn(roce::Bytes four_or_sixteen);

 private:
  roce::Bytes bytes_;
};

class NetlinkRequest {
 public:
  template <typename Header>
  NetlinkRequest(uint16_t type, uint16_t flags, const Header& header) : type_(type), flags_(flags) {
    Append(&header, sizeof header);
  }

  void AddNumber(uint16_t type, uint32_t number) { Add(type, &number, sizeof number); }
  void AddAddress(uint16_t type, const roce::Gid& address);
  void AddText(uint16_t type, const std::string& text) { Add(type, text.c_str(), text.size() + 1); }
  void Add(uint16_t type, const void* value, size_t size);
  // An attribute that holds whatever `fill` adds.
  void Nest(uint16_t type, const std::function<void()>& fill);
  void Append(const void* data, size_t size);

 private:
  friend class Netlink;

  uint16_t type_;
  uint16_t flags_;
  std::vector<uint8_t> body_;
};

// Asks the kernel's routing tables. It answers within the call, so nothing here waits.
class Netlink {
 public:
  Netlink();
  // Asks those of the network namespace in which the socket was opened.
  explicit Netlink(Descriptor socket) : socket_(std::move(socket)) {}
  static Descriptor OpenSocket();

  // Passes on the body of each reply. Returns 0 or an errno.
  int Ask(const NetlinkRequest& request, const std::function<void(roce::Bytes)>& on_reply = {});

 private:
  Descriptor socket_;
  uint32_t sequence_ = 0;
};

// Calls back after anything in the given RTMGRP_ groups has changed.
class NetlinkMonitor {
 public:
  NetlinkMonitor(EventLoop& loop, uint32_t groups, std::function<void()> on_change);

 private:
  Descriptor socket_;
  std::optional<EventLoop::Watch> watch_;
};

}  // namespace uroce::pmd

#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "roce/transport/adapter.h"

namespace uroce::sim {

// Where a QP is to live, and its way to its peer.
struct QpPlace {
  roce::Adapter& adapter;
  uint32_t number;
  roce::Path path;
};

// What a simple program sets up: a QP, one CQ, and a buffer that allows every access.
// The buffer's addresses are fixed, so that frames do not depend on where it lies in this process.
class Endpoint {
 public:
  static constexpr uint64_t kBufferAddress = 0x10000000;
  static constexpr uint32_t kDepth = 64;

  Endpoint(const QpPlace& place, roce::QpType type, size_t buffer_bytes);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  const roce::Path& path() const { return place_.path; }
  roce::QueuePair& qp() const { return *qp_; }
  uint32_t key() const { return key_; }
  roce::MutableBytes buffer() { return buffer_; }
  roce::Sge Range(uint64_t offset, uint32_t length) const {
    return {kBufferAddress + offset, length, key_};
  }

  std::optional<roce::Completion> Poll() {
    return cq_.empty() ? std::nullopt : std::optional(cq_.Pop());
  }

 private:
  QpPlace place_;
  std::vector<uint8_t> buffer_;
  uint32_t key_;
  roce::CompletionQueue cq_{2 * kDepth};
  roce::QueuePair* qp_;
};

// Attributes that suit a link of a few microseconds.
inline constexpr roce::QpAttributes kTypicalAttributes{.state = roce::QpState::kRts,
                                                       .timeout = 8,
                                                       .retry_count = 7,
                                                       .rnr_retry = roce::kInfiniteRnrRetry,
                                                       .min_rnr_timer = 1,
                                                       .read_depth = 16,
                                                       .responder_depth = 16,
                                                       .access = roce::kRemoteAccess,
                                                       .path_mtu = 1024};

// Brings both QPs up. `a` gets the attributes as given and `b` their mirror image, each with the
// path to the other. Returns why they were refused, or nothing.
std::string Connect(Endpoint& a, Endpoint& b, roce::QpAttributes attributes = kTypicalAttributes);

}  // namespace uroce::sim

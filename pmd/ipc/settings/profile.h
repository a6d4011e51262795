#pragma once

#include <array>
#include <cerrno>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "roce/limits.h"
#include "roce/queues/completion.h"
#include "roce/transport/quirks.h"

namespace uroce::pmd {

// What becomes of a send that is posted before RTS.
enum class EarlyPost : uint8_t { kEinval, kEnomem, kLost, kHeld };

// The NIC that the devices imitate. The defaults are uroce itself, and no limit is ever above its
// default. Limits have the names of struct ibv_device_attr.
struct Profile {
  static constexpr uint64_t kUnlimited = UINT64_MAX;
  static constexpr uint32_t kWholeShare = 1'000'000;

  uint32_t max_mtu = 4096;
  uint32_t max_msg_sz = roce::kMaxMessageBytes;
  uint32_t max_qp = 1 << 16;
  uint32_t max_qp_wr = roce::kMaxQueueDepth;
  uint32_t max_sge = roce::kMaxSge;
  uint32_t max_sge_rd = roce::kMaxSge;
  uint32_t max_inline_data = roce::kMaxInlineBytes;
  uint32_t max_qp_rd_atom = roce::kMaxReadDepth;
  uint32_t max_qp_init_rd_atom = roce::kMaxReadDepth;
  uint32_t max_cq = 1 << 16;
  uint32_t max_cqe = roce::kMaxCompletions;
  uint32_t max_pd = 1 << 16;
  uint32_t max_mr = 1 << 18;
  uint32_t max_mw = 1 << 18;
  uint32_t max_ah = 1 << 16;
  uint32_t max_srq = 1 << 16;
  uint32_t max_srq_wr = roce::kMaxQueueDepth;
  uint32_t max_srq_sge = roce::kMaxSge;
  uint32_t max_mcast_grp = 1024;
  uint32_t max_mcast_qp_attach = 64;
  uint32_t max_dm_size = 256 * 1024;
  uint64_t max_mr_size = kUnlimited;
  uint64_t locked_memory = kUnlimited;  // Of each process.

  bool uc = true;
  bool xrc = true;
  bool atomics = true;
  bool atomic_write = true;
  bool flush = true;
  bool on_demand_paging = true;
  bool relaxed_ordering = true;
  bool srq_resize = true;
  bool completion_timestamps = true;
  bool extended_qp = true;
  bool null_mr = true;
  bool dmabuf = true;
  bool parent_domains = true;

  bool roce_v1 = false;  // Each address has a RoCE v1 entry before its v2 one.

  bool distinct_keys = false;
  int inline_errno = ENOMEM;  // These three are for a post.
  int sge_errno = EINVAL;
  int recv_sge_errno = 0;        // For the same as sge_errno.
  uint32_t min_ack_timeout = 0;  // An exponent.
  bool rounds_read_depths = false;
  bool empty_sge_is_2gib = false;
  bool bad_opcode_completes = false;
  bool long_datagram_fails = false;
  EarlyPost early_post = EarlyPost::kEinval;
  roce::FailedInvalidation failed_invalidation = roce::FailedInvalidation::kSilence;

  // By status.
  std::array<uint32_t, static_cast<size_t>(roce::WorkStatus::kRnrRetryExceeded) + 1> vendor_err{};

  uint64_t link_bits_per_second = 0;  // 0 for as fast as it goes.
  // In millionths of the link's rate: what an MR without relaxed ordering gets.
  uint32_t strict_ordering_share = kWholeShare;

  int ReceiveSgeErrno() const { return recv_sge_errno != 0 ? recv_sge_errno : sge_errno; }
  bool operator==(const Profile&) const = default;
};

inline bool TakesEarlyPosts(const Profile& profile) {
  return profile.early_post >= EarlyPost::kLost;
}

// One value of a profile, as its file names it.
struct ProfileKey {
  enum class Type : uint8_t {
    kCount,
    kBytes,
    kMtu,
    kFlag,
    kChoice,
    kCode,
    kExponent,
    kRate,
    kShare
  };
  struct Choice {
    const char* word;
    uint64_t value;
  };

  const char* table;
  const char* name;
  Type type;
  // A status stands for its vendor_err.
  std::variant<uint32_t Profile::*, uint64_t Profile::*, int Profile::*, bool Profile::*,
               EarlyPost Profile::*, roce::FailedInvalidation Profile::*, roce::WorkStatus>
      member;
  uint64_t least = 0;
  std::span<const Choice> choices{};

  uint64_t Get(const Profile& profile) const;
  void Set(uint64_t value, Profile& profile) const;
};

std::span<const ProfileKey> AllProfileKeys();

// The values that differ from the defaults, as in "max_mtu=2048,uc=0".
std::string Serialize(const Profile& profile);
bool Deserialize(const std::string& text, Profile& profile);

}  // namespace uroce::pmd

#include "pmd/ipc/settings/profile.h"

#include <algorithm>

#include "pmd/ipc/control/verbs_messages.h"
#include "roce/text.h"

namespace uroce::pmd {
namespace {

static_assert(Profile{}.max_qp == kMaxQps && Profile{}.max_mcast_grp == kMaxMulticastGroups);

using enum ProfileKey::Type;

constexpr ProfileKey::Choice kPostErrnos[] = {{"EINVAL", EINVAL}, {"ENOMEM", ENOMEM}};
constexpr ProfileKey::Choice kReceiveErrnos[] = {
    {"same", 0}, {"EINVAL", EINVAL}, {"ENOMEM", ENOMEM}};
// These two are in the order of their enums.
constexpr ProfileKey::Choice kEarlyPosts[] = {
    {"EINVAL", 0}, {"ENOMEM", 1}, {"lost", 2}, {"held", 3}};
constexpr ProfileKey::Choice kInvalidationReplies[] = {{"silence", 0}, {"NAK", 1}, {"ACK", 2}};

constexpr ProfileKey kKeys[] = {
    {"limits", "max_mtu", kMtu, &Profile::max_mtu},
    {"limits", "max_msg_sz", kBytes, &Profile::max_msg_sz, 4096},
    {"limits", "max_qp", kCount, &Profile::max_qp, 1},
    {"limits", "max_qp_wr", kCount, &Profile::max_qp_wr, 1},
    {"limits", "max_sge", kCount, &Profile::max_sge, 1},
    {"limits", "max_sge_rd", kCount, &Profile::max_sge_rd, 1},
    {"limits", "max_inline_data", kBytes, &Profile::max_inline_data},
    {"limits", "max_qp_rd_atom", kCount, &Profile::max_qp_rd_atom},
    {"limits", "max_qp_init_rd_atom", kCount, &Profile::max_qp_init_rd_atom},
    {"limits", "max_cq", kCount, &Profile::max_cq, 1},
    {"limits", "max_cqe", kCount, &Profile::max_cqe, 1},
    {"limits", "max_pd", kCount, &Profile::max_pd, 1},
    {"limits", "max_mr", kCount, &Profile::max_mr, 1},
    {"limits", "max_mr_size", kBytes, &Profile::max_mr_size, 1},
    {"limits", "max_mw", kCount, &Profile::max_mw},
    {"limits", "max_ah", kCount, &Profile::max_ah},
    {"limits", "max_srq", kCount, &Profile::max_srq},
    {"limits", "max_srq_wr", kCount, &Profile::max_srq_wr},
    {"limits", "max_srq_sge", kCount, &Profile::max_srq_sge},
    {"limits", "max_mcast_grp", kCount, &Profile::max_mcast_grp},
    {"limits", "max_mcast_qp_attach", kCount, &Profile::max_mcast_qp_attach},
    {"limits", "max_dm_size", kBytes, &Profile::max_dm_size},
    {"limits", "locked_memory", kBytes, &Profile::locked_memory},
    {"capabilities", "uc", kFlag, &Profile::uc},
    {"capabilities", "xrc", kFlag, &Profile::xrc},
    {"capabilities", "atomics", kFlag, &Profile::atomics},
    {"capabilities", "atomic_write", kFlag, &Profile::atomic_write},
    {"capabilities", "flush", kFlag, &Profile::flush},
    {"capabilities", "on_demand_paging", kFlag, &Profile::on_demand_paging},
    {"capabilities", "relaxed_ordering", kFlag, &Profile::relaxed_ordering},
    {"capabilities", "srq_resize", kFlag, &Profile::srq_resize},
    {"capabilities", "completion_timestamps", kFlag, &Profile::completion_timestamps},
    {"capabilities", "extended_qp", kFlag, &Profile::extended_qp},
    {"capabilities", "null_mr", kFlag, &Profile::null_mr},
    {"capabilities", "dmabuf", kFlag, &Profile::dmabuf},
    {"capabilities", "parent_domains", kFlag, &Profile::parent_domains},
    {"gids", "roce_v1", kFlag, &Profile::roce_v1},
    {"quirks", "distinct_keys", kFlag, &Profile::distinct_keys},
    {"quirks", "inline_errno", kChoice, &Profile::inline_errno, 0, kPostErrnos},
    {"quirks", "sge_errno", kChoice, &Profile::sge_errno, 0, kPostErrnos},
    {"quirks", "recv_sge_errno", kChoice, &Profile::recv_sge_errno, 0, kReceiveErrnos},
    {"quirks", "min_ack_timeout", kExponent, &Profile::min_ack_timeout},
    {"quirks", "rounds_read_depths", kFlag, &Profile::rounds_read_depths},
    {"quirks", "empty_sge_is_2gib", kFlag, &Profile::empty_sge_is_2gib},
    {"quirks", "bad_opcode_completes", kFlag, &Profile::bad_opcode_completes},
    {"quirks", "long_datagram_fails", kFlag, &Profile::long_datagram_fails},
    {"quirks", "early_post", kChoice, &Profile::early_post, 0, kEarlyPosts},
    {"quirks", "failed_invalidation", kChoice, &Profile::failed_invalidation, 0,
     kInvalidationReplies},
    {"vendor_err", "loc_len_err", kCode, roce::WorkStatus::kLocalLength},
    {"vendor_err", "loc_qp_op_err", kCode, roce::WorkStatus::kLocalQpOperation},
    {"vendor_err", "loc_prot_err", kCode, roce::WorkStatus::kLocalProtection},
    {"vendor_err", "wr_flush_err", kCode, roce::WorkStatus::kFlushed},
    {"vendor_err", "mw_bind_err", kCode, roce::WorkStatus::kWindowBind},
    {"vendor_err", "bad_resp_err", kCode, roce::WorkStatus::kBadResponse},
    {"vendor_err", "loc_access_err", kCode, roce::WorkStatus::kLocalAccess},
    {"vendor_err", "rem_inv_req_err", kCode, roce::WorkStatus::kRemoteInvalidRequest},
    {"vendor_err", "rem_access_err", kCode, roce::WorkStatus::kRemoteAccess},
    {"vendor_err", "rem_op_err", kCode, roce::WorkStatus::kRemoteOperation},
    {"vendor_err", "retry_exc_err", kCode, roce::WorkStatus::kRetryExceeded},
    {"vendor_err", "rnr_retry_exc_err", kCode, roce::WorkStatus::kRnrRetryExceeded},
    {"link", "rate", kRate, &Profile::link_bits_per_second},
    {"link", "share_without_relaxed_ordering", kShare, &Profile::strict_ordering_share},
};

template <typename T>
auto& FieldOf(auto& profile, T Profile::*member) {
  return profile.*member;
}
auto& FieldOf(auto& profile, roce::WorkStatus status) {
  return profile.vendor_err[static_cast<size_t>(status)];
}

}  // namespace

uint64_t ProfileKey::Get(const Profile& profile) const {
  return std::visit([&](auto field) { return static_cast<uint64_t>(FieldOf(profile, field)); },
                    member);
}

void ProfileKey::Set(uint64_t value, Profile& profile) const {
  const auto set = [value]<typename T>(T& field) { field = static_cast<T>(value); };
  std::visit([&](auto field) { set(FieldOf(profile, field)); }, member);
}

std::span<const ProfileKey> AllProfileKeys() { return kKeys; }

std::string Serialize(const Profile& profile) {
  std::string text;
  for (const ProfileKey& key : kKeys) {
    if (key.Get(profile) == key.Get({})) continue;
    text::StrAppend(&text, text.empty() ? "" : ",", key.name, "=", key.Get(profile));
  }
  return text;
}

bool Deserialize(const std::string& text, Profile& profile) {
  for (const std::string& entry : text::Split(text, ",")) {
    if (entry.empty()) continue;
    const std::pair<std::string, std::string> parts = text::Cut(entry, '=');
    const auto* key = std::ranges::find(kKeys, parts.first, &ProfileKey::name);
    uint64_t value = 0;
    if (key == std::end(kKeys) || !text::ParseInteger(parts.second, &value)) return false;
    key->Set(value, profile);
  }
  return true;
}

}  // namespace uroce::pmd

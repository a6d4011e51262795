#include "pmd/ipc/rings/blames.h"

#include <cstring>

#include "roce/text.h"

namespace uroce::pmd {
namespace {

template <size_t kSize>
std::string_view TextOf(const std::array<char, kSize>& bytes) {
  return {bytes.data(), strnlen(bytes.data(), kSize)};
}

}  // namespace

void Blames::Note(uint32_t qp, std::string_view spec, std::string_view deed) {
  Entry& entry = entries_[qp % entries_.size()];
  if (!Holds(entry, qp) || TextOf(entry.spec) != spec) {
    entry = {qp, era_};
    spec.copy(entry.spec.data(), entry.spec.size());
  }
  entry.deed = {};
  deed.copy(entry.deed.data(), entry.deed.size());
  ++entry.frames;
}

void Blames::Forget(uint32_t qp) {
  if (Entry& entry = entries_[qp % entries_.size()]; entry.qp == qp) entry.qp = 0;
}

std::string Blames::Describe(uint32_t qp) const {
  const Entry entry = entries_[qp % entries_.size()];
  if (!Holds(entry, qp)) return "";
  return text::StrCat("the fault '", TextOf(entry.spec), "' ", TextOf(entry.deed), " ",
                      entry.frames, entry.frames == 1 ? " frame" : " frames",
                      " of this connection since it last made progress");
}

}  // namespace uroce::pmd

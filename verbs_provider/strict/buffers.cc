#include "verbs_provider/strict/buffers.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "roce/text.h"
#include "verbs_provider/memory/guarded_dma.h"
#include "verbs_provider/strict/hash.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED(address, size)
#endif

namespace uroce::verbs_provider::strict {
namespace {

// Programs post large buffers for small messages, so only this much of each is watched.
constexpr uint64_t kMaxWatchedInboundBytes = 16 * 1024;

// Nothing if the memory is gone.
std::optional<uint64_t> Digest(uintptr_t start, uint64_t size) {
  uint64_t digest = 0;
  if (!GuardedDma::Try([&] { digest = Hash(reinterpret_cast<const uint8_t*>(start), size); })) {
    return std::nullopt;
  }
  // A program need not initialise what it posts.
  VALGRIND_MAKE_MEM_DEFINED(&digest, sizeof digest);
  return digest;
}

// `copy` is left empty if the memory is gone.
void CopyOut(uintptr_t start, uint64_t size, std::vector<uint8_t>& copy) {
  copy.resize(size);
  if (!GuardedDma::Try([&] { std::memcpy(copy.data(), reinterpret_cast<void*>(start), size); })) {
    copy.clear();
  }
  VALGRIND_MAKE_MEM_DEFINED(copy.data(), copy.size());
}

}  // namespace

std::string Describe(const Range& range) {
  return text::StrCat(range.size, " B at 0x", text::Hex(range.start));
}

std::string Origin::Name() const {
  return text::StrCat(*queue, "'s ", std::string(operation), " with wr_id 0x", text::Hex(id));
}

void Regions::Add(const roce::KeyEntry& region) {
  const Range range{region.host, std::max<uint64_t>(region.length, 1)};
  by_key_[region.key] = {by_range_.Add(range, region.key), reporter_.Here()};
}

void Regions::Remove(const roce::KeyEntry& region) {
  by_range_.Erase(by_key_.at(region.key).place);
  by_key_.erase(region.key);
}

Witness Regions::Registered(uint32_t lkey) const {
  const auto found = by_key_.find(lkey);
  return {"registered", found != by_key_.end() ? found->second.stack : nullptr};
}

const Stack* Regions::FindUnmapping(const roce::KeyEntry& entry, const Range& range) const {
  const std::optional<Trace> trace = static_cast<const Pin*>(entry.pin)->FindUnmapping(range);
  return trace ? reporter_.Keep({trace->begin(), std::ranges::find(*trace, 0U)}) : nullptr;
}

std::string Regions::DescribeStale(const std::string& user, uint32_t lkey, const Range& range) {
  return text::StrCat(user, " uses ", Describe(range), ", which were unmapped after MR lkey 0x",
                      text::Hex(lkey), " was registered. The MR still has the old pages");
}

Buffers::Loan Buffers::LendOutbound(const Range& range, uint32_t lkey) {
  Loan loan{shared_.FindOrAdd(range), lkey};
  ++loan.shared->second.loans;
  loan.nic_writes = loan.shared->second.nic_writes;
  if (reporter_.Applies(Rule::kSendBufferChanged)) loan.digest = Digest(range.start, range.size);
  return loan;
}

Buffers::Loan Buffers::LendInbound(const Range& range, uint32_t lkey, const Origin& origin) {
  // Memory that is posted several times over, as ping-pongs and benchmarks do, has no one owner.
  bool watched = reporter_.Applies(Rule::kReceiveBufferWritten);
  shared_.ForEachOverlapping(range, [&watched](const Range&, Shared& other) {
    if (other.inbound_loans == 0) return;
    other.snapshot.clear();
    watched = false;
  });
  const Loan loan{shared_.FindOrAdd(range), lkey};
  Shared& shared = loan.shared->second;
  ++shared.loans;
  ++shared.inbound_loans;
  if (watched) {
    CopyOut(range.start, std::min(range.size, kMaxWatchedInboundBytes), shared.snapshot);
    shared.filled = 0;
    shared.origin = origin;
  }
  return loan;
}

void Buffers::Return(const Loan& loan, bool inbound) {
  Shared& shared = loan.shared->second;
  if (inbound) {
    --shared.inbound_loans;
    shared.snapshot.clear();
  }
  if (--shared.loans == 0) shared_.Erase(loan.shared);
}

void Buffers::Excuse(Loan& loan) {
  loan.digest.reset();
  loan.shared->second.snapshot.clear();
}

bool Buffers::Changed(const Loan& loan) {
  if (!loan.digest || loan.nic_writes != loan.shared->second.nic_writes) return false;
  return Digest(loan.range().start, loan.range().size).value_or(*loan.digest) != *loan.digest;
}

void Buffers::BeforeNicWrites(const Range& range) {
  shared_.ForEachOverlapping(range, [&](const Range& lent, Shared& shared) {
    ++shared.nic_writes;
    if (!shared.snapshot.empty()) CheckUntouched(lent, shared, range);
  });
}

// Only the bytes that a message fills count: UCX, for one, posts receives that reach into the
// header of the next buffer, further than any message does.
void Buffers::CheckUntouched(const Range& lent, Shared& shared, const Range& written) {
  const uint64_t begin = std::max(shared.filled, std::max(written.start, lent.start) - lent.start);
  const uint64_t end = std::min<uint64_t>(written.end() - lent.start, shared.snapshot.size());
  if (begin >= end) return;
  shared.filled = end;
  CopyOut(lent.start + begin, end - begin, scratch_);
  const uint8_t* posted = &shared.snapshot[begin];
  if (std::equal(scratch_.begin(), scratch_.end(), posted)) return;
  const uint64_t offset =
      std::mismatch(scratch_.begin(), scratch_.end(), posted).second - shared.snapshot.data();
  reporter_.Report(Rule::kReceiveBufferWritten, shared.origin.Posted(), {}, [&] {
    return text::StrCat("the program wrote to byte ", offset, " of the ", Describe(lent), " of ",
                        shared.origin.Name(), " after posting it, and the NIC overwrites that");
  });
}

}  // namespace uroce::verbs_provider::strict

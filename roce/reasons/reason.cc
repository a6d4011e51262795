#include "roce/reasons/reason.h"

#include <algorithm>

namespace uroce::roce {
namespace {

constexpr size_t kHeaderBytes = 2;
// So that a text, such as a fault's, has room beside the clause before it.
constexpr size_t kMaxValueBytes = 200;

}  // namespace

Reason& Reason::Append(uint8_t row, std::initializer_list<Stored> values) {
  std::vector<uint8_t> all;
  for (const Stored& value : values) {
    const Bytes bytes = value.bytes();
    all.insert(all.end(), bytes.begin(), bytes.end());
  }
  Append({&kClauses[row], Bytes(all).first(std::min(all.size(), kMaxValueBytes))});
  return *this;
}

void Reason::Append(const Clause& clause) {
  const size_t start = size_;
  const size_t end = start + kHeaderBytes + clause.values.size();
  if (end > bytes_.size()) {
    // No later clause may take its place, or the chain would skip a step.
    if (start < bytes_.size()) bytes_[start] = UINT8_MAX;
    size_ = UINT8_MAX;
    return;
  }
  bytes_[start] = static_cast<uint8_t>(clause.info - kClauses);
  bytes_[start + 1] = static_cast<uint8_t>(clause.values.size());
  std::ranges::copy(clause.values, bytes_.begin() + start + kHeaderBytes);
  size_ = static_cast<uint8_t>(end);
}

Reason& Reason::Add(const Reason& more) {
  for (const Clause& clause : more.Clauses()) Append(clause);
  return *this;
}

Reason Reason::What() const {
  Reason first;
  if (const std::vector<Clause> clauses = Clauses(); !clauses.empty()) first.Append(clauses[0]);
  return first;
}

Reason Reason::Why() const {
  const std::vector<Clause> clauses = Clauses();
  Reason rest;
  for (size_t i = 1; i < clauses.size(); ++i) rest.Append(clauses[i]);
  return rest;
}

bool Reason::Is(ClauseCode code) const {
  const std::vector<Clause> clauses = Clauses();
  return !clauses.empty() && clauses[0].info->code() == code.text;
}

// Each byte is read once, since another process may be writing them.
std::vector<Reason::Clause> Reason::Clauses() const {
  std::vector<Clause> clauses;
  Bytes rest = Bytes(bytes_).first(std::min<size_t>(uint8_t{size_}, bytes_.size()));
  while (rest.size() >= kHeaderBytes) {
    const size_t row = rest[0];
    const size_t size = rest[1];
    if (row >= std::size(kClauses) || size > rest.size() - kHeaderBytes) break;
    clauses.push_back({&kClauses[row], rest.subspan(kHeaderBytes, size)});
    rest = rest.subspan(kHeaderBytes + size);
  }
  return clauses;
}

}  // namespace uroce::roce

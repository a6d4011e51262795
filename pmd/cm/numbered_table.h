#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "roce/invariant.h"

namespace uroce::pmd::cm {

// Objects that applications name by number. Each has a member `number`.
template <typename T>
class NumberedTable {
 public:
  // librdmacm can look up no larger number.
  static constexpr uint32_t kCapacity = 65536;

  // Null if the table is full.
  T* Create() {
    if (items_.size() >= kCapacity) return nullptr;
    while (items_.contains(next_ %= kCapacity)) ++next_;
    T* item = &items_[next_];
    item->number = next_++;
    return item;
  }

  T* Find(uint32_t number) {
    const auto found = items_.find(number);
    return found == items_.end() ? nullptr : &found->second;
  }

  void Erase(uint32_t number) {
    UROCE_ASSERT(items_.contains(number));
    items_.erase(number);
  }

  template <typename Predicate>
  std::vector<uint32_t> NumbersWhere(Predicate matches) const {
    std::vector<uint32_t> numbers;
    for (const auto& [number, item] : items_) {
      if (matches(item)) numbers.push_back(number);
    }
    return numbers;
  }

 private:
  uint32_t next_ = 0;
  std::map<uint32_t, T> items_;
};

}  // namespace uroce::pmd::cm

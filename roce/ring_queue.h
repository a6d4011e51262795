#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "roce/invariant.h"

namespace uroce::roce {

// A first-in first-out queue that allocates only when it outgrows its largest size so far.
// Unlike std::deque it costs nothing while unused, which matters with many idle QPs.
template <typename T>
class RingQueue {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  T& operator[](size_t index) { return items_[SlotOf(index)]; }
  const T& operator[](size_t index) const { return items_[SlotOf(index)]; }
  T& front() { return (*this)[0]; }
  T& back() { return (*this)[size_ - 1]; }

  void PushBack(const T& item) {
    if (size_ == items_.size()) Grow();
    (*this)[size_++] = item;
  }
  T PopFront() {
    T item = front();
    ++head_;
    --size_;
    return item;
  }
  void PopBack() {
    UROCE_ASSERT(!empty());
    --size_;
  }
  void Clear() { size_ = 0; }

  void Erase(const T& unwanted) {
    size_t kept = 0;
    for (size_t i = 0; i < size_; ++i) {
      if ((*this)[i] != unwanted) (*this)[kept++] = (*this)[i];
    }
    size_ = kept;
  }

 private:
  size_t SlotOf(size_t index) const {
    UROCE_ASSERT(index < size_);
    return (head_ + index) & mask_;
  }
  [[gnu::noinline]] void Grow() {
    std::vector<T> larger(items_.empty() ? 4 : items_.size() * 2);
    for (size_t i = 0; i < size_; ++i) larger[i] = (*this)[i];
    items_ = std::move(larger);
    mask_ = items_.size() - 1;
    head_ = 0;
  }

  std::vector<T> items_;  // Its size is a power of two.
  size_t mask_ = 0;
  size_t head_ = 0;
  size_t size_ = 0;
};

}  // namespace uroce::roce

#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "roce/wire/bytes.h"

namespace uroce::fuzz {

inline void Require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", otherwise);
  std::abort();
}

inline roce::Bytes AsBytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}
inline std::string AsString(roce::Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Reads a fuzzer's bytes as a series of choices. Past the end they are all 0, which the entry
// points take for the most ordinary choice, so that a short input is a sensible one.
class Input {
 public:
  explicit Input(std::string_view bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  std::string_view Bytes(size_t most) {
    const std::string_view taken = rest_.substr(0, most);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string Rest() { return std::string(Bytes(rest_.size())); }

  template <typename Number>
  Number Take() {
    Number value = 0;
    Bytes(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  uint8_t Byte() { return Take<uint8_t>(); }
  uint32_t Below(size_t bound) { return static_cast<uint32_t>(Byte() % bound); }
  bool Flag() { return Below(2) != 0; }

  template <typename T>
  T Among(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

  // Mostly `usual` or a neighbour, and sometimes any number.
  template <typename Number>
  Number Near(Number usual) {
    const auto step = Take<int8_t>();
    return step == INT8_MIN ? Take<Number>() : static_cast<Number>(usual + step);
  }

  // Changes a few bytes of a sound message, and perhaps its length. A 0 leaves it as it is.
  template <typename Container>
  void Damage(Container& bytes) {
    const uint8_t plan = Byte();
    if (plan >= 0xF0) bytes.resize(Near(static_cast<uint16_t>(bytes.size())) % kLongestDamaged);
    for (int edits = plan % 4; edits > 0 && !bytes.empty(); --edits) {
      const size_t at = Take<uint16_t>() % bytes.size();
      const std::string_view patch = Bytes(std::min<size_t>(1 + Below(8), bytes.size() - at));
      std::copy(patch.begin(), patch.end(), &bytes[at]);
    }
  }

 private:
  static constexpr size_t kLongestDamaged = 5000;

  std::string_view rest_;
};

// Spells a seed as the choices that it makes.
inline std::string Choices(std::initializer_list<int> bytes) {
  return {bytes.begin(), bytes.end()};
}

}  // namespace uroce::fuzz

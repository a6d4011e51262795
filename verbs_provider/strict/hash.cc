#include "verbs_provider/strict/hash.h"

#include <initializer_list>

#include "roce/mix.h"

#define UROCE_UNSANITIZED __attribute__((no_sanitize("address", "thread")))

namespace uroce::verbs_provider::strict {
namespace {

// Each step is a bijection of its lane.
template <typename Lanes>
[[gnu::always_inline]] UROCE_UNSANITIZED inline void Stir(Lanes& lanes, const uint8_t*& bytes) {
  Lanes words;
  __builtin_memcpy(&words, bytes, sizeof words);
  bytes += sizeof words;
  lanes += words;
  lanes ^= lanes >> 29;
}

template <typename Lanes>
[[gnu::always_inline]] UROCE_UNSANITIZED inline uint64_t HashIn(const uint8_t* bytes, size_t size) {
  uint64_t hash = 0;
  if (size >= 4 * sizeof(Lanes)) {
    Lanes a{}, b{}, c{}, d{};
    for (; size >= 4 * sizeof(Lanes); size -= 4 * sizeof(Lanes)) {
      Stir(a, bytes), Stir(b, bytes), Stir(c, bytes), Stir(d, bytes);
    }
    for (size_t i = 0; i < sizeof(Lanes) / sizeof hash; ++i) {
      for (const uint64_t lane : {a[i], b[i], c[i], d[i]}) hash = roce::Mix(hash + lane);
    }
  }
  for (uint64_t word = 0; size >= sizeof word; size -= sizeof word, bytes += sizeof word) {
    __builtin_memcpy(&word, bytes, sizeof word);
    hash = roce::Mix(hash + word);
  }
  uint64_t rest = 0;
  for (size_t i = 0; i < size; ++i) rest = rest << 8 | bytes[i];
  return hash + rest;
}

using TwoLanes = uint64_t __attribute__((vector_size(16)));

#if defined(__x86_64__)
using FourLanes = uint64_t __attribute__((vector_size(32)));

[[gnu::target("avx2")]] UROCE_UNSANITIZED uint64_t HashWithAvx2(const uint8_t* bytes, size_t size) {
  return HashIn<FourLanes>(bytes, size);
}
#endif

}  // namespace

UROCE_UNSANITIZED uint64_t Hash(const uint8_t* bytes, size_t size) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return HashWithAvx2(bytes, size);
#endif
  return HashIn<TwoLanes>(bytes, size);
}

}  // namespace uroce::verbs_provider::strict

#pragma once

#include <cstddef>
#include <cstdint>

namespace uroce::verbs_provider::strict {

// A change within one word always shows. It runs at several times the speed of a CRC, which is
// what --strict can afford three times for each byte. Sanitizers don't see its reads.
uint64_t Hash(const uint8_t* bytes, size_t size);

}  // namespace uroce::verbs_provider::strict

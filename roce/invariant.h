#pragma once

// UROCE_ASSERT(condition) states something that only a bug in uroce can make false. It is never for
// wire data, a program's arguments or a peer's shared memory, which need an answer in every build.
//
// With UROCE_CHECKED a false condition aborts; cmake/invariants.cmake says which builds define it.
// Otherwise the condition is compiled but never evaluated, so it must have no side effect.
#ifdef UROCE_CHECKED
#undef NDEBUG
#include <cassert>
#define UROCE_ASSERT(...) assert((__VA_ARGS__))
#else
#define UROCE_ASSERT(...) static_cast<void>(false && (__VA_ARGS__))
#endif

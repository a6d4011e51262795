#pragma once

#include <pthread.h>

#include <cstddef>
#include <string>

// Words for a lack of descriptors, memory or threads, with the limit to raise.
namespace uroce::pmd {

// strerror(), followed by the cure if the errno stands for such a lack. EAGAIN is taken to come
// from starting a process or a thread.
std::string ErrorText(int error);

// For a failure that gave no errno, or a vague one: tries to get a descriptor, `bytes` of address
// space and a thread. Returns ErrorText() for the first that fails, or nothing.
std::string FindShortage(size_t bytes = size_t{32} << 20);

// As pthread_create, which gives EAGAIN for a stack that finds no room. This gives ENOMEM.
int CreateThread(pthread_t& thread, void* (*run)(void*), void* argument);

}  // namespace uroce::pmd

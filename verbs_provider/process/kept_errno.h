#pragma once

#include <cerrno>
#include <cstddef>

namespace uroce::verbs_provider {

// A verb that succeeds leaves errno alone, as a system call does. Go's bindings depend on that,
// since cgo makes an error of any errno.
class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { Errno() = kept_; }

  // Leaves this instead.
  void Replace(int error) { kept_ = error; }

 private:
  static char* Thread() { return static_cast<char*>(__builtin_thread_pointer()); }
  // It lies at the same distance in every thread, which spares each post and poll a call.
  static int& Errno() { return *reinterpret_cast<int*>(Thread() + kOffset); }
  static inline const ptrdiff_t kOffset = reinterpret_cast<char*>(&errno) - Thread();

  int kept_ = Errno();
};

}  // namespace uroce::verbs_provider

#pragma once

#include <pthread.h>

#include <functional>

namespace uroce::verbs_provider {

// A thread of uroce's in a program. It takes none of the program's signals, and when it wakes it
// preempts threads that spin.
class Thread {
 public:
  Thread() = default;
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() { Join(); }

  // Returns 0 or an errno.
  int Start(std::function<void()> run);
  void Join();

  // Whether the program's main thread has called pthread_exit, and all its others have ended too.
  static bool ProgramHasEnded();
  static void OnForkedChild();

 private:
  std::function<void()> run_;
  pthread_t handle_{};
  bool joinable_ = false;
};

}  // namespace uroce::verbs_provider

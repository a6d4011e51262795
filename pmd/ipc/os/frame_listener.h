#pragma once

#include <string>

#include "pmd/ipc/os/descriptor.h"

namespace uroce::pmd {

// The Unix socket to which a VM or a simulated device connects. Only its owner may. It is removed
// with this object, and one that a killed listener has left behind is replaced.
class FrameListener {
 public:
  explicit FrameListener(std::string path);
  FrameListener(const FrameListener&) = delete;
  FrameListener& operator=(const FrameListener&) = delete;
  ~FrameListener();

  // A sentence for the user, or empty if it listens.
  const std::string& error() const { return error_; }
  const std::string& path() const { return path_; }
  int fd() const { return socket_.get(); }

  // Invalid if no peer of this user's waits.
  Descriptor Accept() const;

 private:
  std::string Listen();

  std::string path_;
  Descriptor socket_;
  std::string error_;
};

}  // namespace uroce::pmd

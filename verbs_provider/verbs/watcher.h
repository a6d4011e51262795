#pragma once

#include <infiniband/verbs.h>

namespace uroce::verbs_provider {

class Context;
class Object;

// What the verbs tell --strict. A process that has one has one lane, and each call has its lock.
class Watcher {
 public:
  virtual ~Watcher() = default;

  virtual void OnOpened(Context& context) = 0;
  virtual void OnClosing(Context& context) = 0;
  // The object is complete, but for what its verb still adds to the struct that programs see.
  virtual void OnCreated(Object& object) = 0;
  // Only the Object part is left.
  virtual void OnDestroyed(Object& object) = 0;
  virtual void OnSendQueueFull(const Object& qp) = 0;
  // Whether what was just posted should wait to be read.
  virtual bool ReadsLate() = 0;
  virtual void AddNoise(ibv_wc& completion) = 0;
};

}  // namespace uroce::verbs_provider

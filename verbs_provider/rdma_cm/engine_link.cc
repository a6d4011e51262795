#include "verbs_provider/rdma_cm/engine_link.h"

#include <pthread.h>

#include "pmd/ipc/control/explanations.h"
#include "pmd/ipc/control/rendezvous.h"
#include "pmd/ipc/control/source_digest.h"
#include "pmd/ipc/rings/board.h"
#include "verbs_provider/calls/watched_call.h"
#include "verbs_provider/process/held_signals.h"
#include "verbs_provider/process/uncancellable.h"
#include "verbs_provider/runtime/log.h"

namespace uroce::verbs_provider {

EngineLink& EngineLink::Get() {
  // Never destroyed: other threads may still call while the process exits.
  static auto* const link = new EngineLink;
  return *link;
}

EngineLink::EngineLink() {
  pthread_atfork([] { Get().mutex_.lock(); }, [] { Get().mutex_.unlock(); },
                 [] {
                   Get().channel_.Reset();
                   Get().board_ = {};
                   Get().mutex_.unlock();
                 });
}

int EngineLink::OpenFile(pmd::Descriptor& file) {
  const Uncancellable uncancellable;
  const HeldSignals signals;
  const std::lock_guard lock(mutex_);
  auto answer = Call(pmd::OpenCmFile{}, {}, {});
  // The connection may have been to an engine that has left since our last file was closed.
  if (answer.error == ENODEV) answer = Call(pmd::OpenCmFile{}, {}, {});
  if (answer.error != 0) return answer.error;
  if (answer.descriptors.size() != 1) return EPROTO;
  file = std::move(answer.descriptors[0]);
  return 0;
}

int EngineLink::Run(const pmd::RunCmCommand& command, const std::string& input,
                    std::span<const int> files, std::string& response) {
  const Uncancellable uncancellable;
  const HeldSignals signals;
  const std::lock_guard lock(mutex_);
  const auto answer = Call(command, input, files);
  // EBADF comes from a new engine, which does not know its predecessor's files.
  if (answer.error == ENODEV || answer.error == EBADF) {
    return records_.RunWithoutEngine(command, input, files.front(), response);
  }
  if (answer.error != 0) return answer.error;
  const size_t size = answer.reply.response_bytes;
  if (size > command.response_bytes || size > answer.text.size()) return EPROTO;
  response = answer.text.substr(0, size);
  records_.Update(files, answer.reply.id);
  PrintEachOnce(std::string_view(answer.text).substr(size));
  return answer.reply.error;
}

void EngineLink::UpdateFaults() {
  const Uncancellable uncancellable;
  const HeldSignals signals;
  const std::lock_guard lock(mutex_);
  const bool is_new = board_.size() != sizeof(pmd::Board);
  if (!is_new && reinterpret_cast<pmd::Board*>(board_.data())->faults_version == faults_version_) {
    return;
  }
  const int errno_before = errno;
  const pmd::GetCallFaults request{decltype(request.name)::Of(ProcessName())};
  const auto answer = Call(request, {}, {});
  if (answer.error == 0 && answer.descriptors.size() == 1) {
    board_ = pmd::SharedMemory(answer.descriptors[0]);
    faults_version_ = answer.reply.version;
    SetCallFaults(answer.reply, is_new, [](const pmd::CallStruck& strike) {
      const Uncancellable while_reporting;
      const HeldSignals held;
      const std::lock_guard link_lock(Get().mutex_);
      Get().Call(strike, {}, {});
    });
  }
  errno = errno_before;
}

template <typename Request>
pmd::Answer<typename Request::Reply> EngineLink::Call(const Request& request, std::string text,
                                                      std::span<const int> files) {
  if (!channel_.IsIntact()) {
    const int error = Connect();
    if (error != 0) return {.error = error == ECONNREFUSED || error == ECONNRESET ? ENODEV : error};
  }
  auto answer = channel_->Call(request, std::move(text), files);
  if (answer.error != ECONNRESET) return answer;
  channel_.Reset();
  return {.error = ENODEV};
}

int EngineLink::Connect() {
  // First, since the new socket may get the number of the old.
  channel_.Reset();
  board_ = {};
  pmd::Channel channel;
  int error = pmd::ConnectToEngine(pmd::EngineNameFromEnvironment(), channel);
  if (error == 0) error = channel.Call(pmd::CheckDigest{}, pmd::kSourceDigest).error;
  if (error == EPROTO)
    Say({"engine-unusable",
         "cannot use rdma_cm: the engine is of another version. Stop it with `uroce down`"});
  if (error == 0) channel_.Reset(std::move(channel));
  return error;
}

void EngineLink::PrintEachOnce(std::string_view lines) {
  for (const roce::Explanation& line : pmd::UnpackExplanations(lines)) {
    if (printed_.size() < kMaxDistinctNotes && printed_.insert(line.message).second) Say(line);
  }
}

}  // namespace uroce::verbs_provider

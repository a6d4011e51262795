#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "pmd/ipc/settings/profile.h"
#include "roce/transport/queue_pair.h"
#include "verbs_provider/verbs/library.h"

namespace uroce::verbs_provider {

class Qp;

// The requests between ibv_wr_start() and ibv_wr_complete(), which are posted all or not at all.
class WorkBatch {
 public:
  // `operations` holds IBV_QP_EX_WITH_ flags.
  static bool Supports(const Library& library, roce::QpType type, uint64_t operations);
  static void Enable(Qp& qp, uint64_t operations);

  WorkBatch(uint64_t operations, const pmd::Profile& profile)
      : operations_(operations), profile_(profile) {}

  void Start() { mutex_.lock(); }
  roce::SendRequest& Add(const ibv_qp_ex& qp, roce::SendOpcode opcode, uint32_t rkey = 0,
                         uint64_t remote_address = 0);
  // The request that was added last.
  roce::SendRequest& Current();
  // kInvalid if there is none.
  roce::SendOpcode FirstOpcode() const {
    return items_.empty() ? roce::SendOpcode::kInvalid : items_.front().request.opcode;
  }
  void SetList(std::span<const roce::Sge> list);
  void SetInlineData(std::span<const ibv_data_buf> buffers);
  // The first mistake is what Complete() gives.
  void NoteMistake(int error, const char* reason);
  // Returns 0 or an errno.
  int Complete(Qp& qp);
  void Abort();

 private:
  struct Item {
    roce::SendRequest request;
    size_t first_sge = 0;
    size_t sge_count = 0;
  };

  int Validate(Qp& qp);

  const uint64_t operations_;
  const pmd::Profile& profile_;
  std::mutex mutex_;
  std::vector<Item> items_;
  std::vector<roce::Sge> sges_;
  std::vector<uint8_t> inline_data_;  // An inline item's one SGE holds an offset into this.
  int error_ = 0;
  const char* reason_ = nullptr;
};

}  // namespace uroce::verbs_provider

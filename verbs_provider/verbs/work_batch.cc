#include "verbs_provider/verbs/work_batch.h"

#include <endian.h>

#include "verbs_provider/verbs/address.h"
#include "verbs_provider/verbs/library.h"
#include "verbs_provider/verbs/post.h"
#include "verbs_provider/verbs/post_quirks.h"
#include "verbs_provider/verbs/qp.h"

namespace uroce::verbs_provider {
namespace {

using roce::SendOpcode;

constexpr uint64_t FlagOf(SendOpcode opcode) {
  if (opcode == SendOpcode::kFlush) return kQpWithFlush;
  if (opcode == SendOpcode::kAtomicWrite) return kQpWithAtomicWrite;
  return uint64_t{1} << static_cast<int>(opcode);
}
static_assert(FlagOf(SendOpcode::kSendInvalidate) == IBV_QP_EX_WITH_SEND_WITH_INV);

WorkBatch& BatchOf(ibv_qp_ex* qp) { return *Unwrap<Qp>(qp).batch; }

roce::SendRequest& Add(ibv_qp_ex* qp, SendOpcode opcode, uint32_t rkey = 0, uint64_t address = 0) {
  return BatchOf(qp).Add(*qp, opcode, rkey, address);
}

void AtomicWrite(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, const void* value) {
  Add(qp, SendOpcode::kAtomicWrite, rkey, address).swap_or_add =
      roce::LoadRaw<uint64_t>(static_cast<const uint8_t*>(value));
}

void Flush(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t placement,
           uint8_t selectivity) {
  roce::SendRequest& request = Add(qp, SendOpcode::kFlush, rkey, address);
  request.flush = static_cast<uint8_t>((selectivity & 3) << 4 | (placement & 0x0F));
  request.flush_length = static_cast<uint32_t>(std::min<size_t>(length, UINT32_MAX));
}

void SetOperations(ibv_qp_ex& table) {
  table.wr_send = [](ibv_qp_ex* qp) { Add(qp, SendOpcode::kSend); };
  table.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    Add(qp, SendOpcode::kSendImmediate).immediate_or_key = be32toh(immediate);
  };
  table.wr_send_inv = [](ibv_qp_ex* qp, uint32_t key) {
    Add(qp, SendOpcode::kSendInvalidate).immediate_or_key = key;
  };
  table.wr_local_inv = [](ibv_qp_ex* qp, uint32_t key) {
    Add(qp, SendOpcode::kLocalInvalidate).immediate_or_key = key;
  };
  table.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    Add(qp, SendOpcode::kWrite, rkey, address);
  };
  table.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 immediate) {
    Add(qp, SendOpcode::kWriteImmediate, rkey, address).immediate_or_key = be32toh(immediate);
  };
  table.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    Add(qp, SendOpcode::kRead, rkey, address);
  };
  table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t add) {
    Add(qp, SendOpcode::kFetchAdd, rkey, address).swap_or_add = add;
  };
  table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    roce::SendRequest& request = Add(qp, SendOpcode::kCompareSwap, rkey, address);
    request.compare = compare;
    request.swap_or_add = swap;
  };
  table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t key, const ibv_mw_bind_info* info) {
    if (window == nullptr || !IsOfContext(Unwrap<Qp>(qp), *window, *info)) {
      return BatchOf(qp).NoteMistake(EINVAL, "a bind's window or MR is of another context");
    }
    Add(qp, SendOpcode::kBindWindow).binding =
        BindingOf(roce::KeyKind::kWindowType2, *window, key, *info);
  };
}

int CompleteBatch(ibv_qp_ex* qp) { return BatchOf(qp).Complete(Unwrap<Qp>(qp)); }

void SetSetters(ibv_qp_ex& table) {
  table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t remote_qp, uint32_t queue_key) {
    roce::SendRequest& request = BatchOf(qp).Current();
    if (ah != nullptr && qp->qp_base.qp_type == IBV_QPT_UD) {
      if (Unwrap<Ah>(ah).domain() != Unwrap<Qp>(qp).domain()) {
        BatchOf(qp).NoteMistake(EINVAL, "an address handle is of another PD or context");
      }
      request.path = Unwrap<Ah>(ah).path();
    }
    request.remote_qp = remote_qp & roce::kLow24Bits;
    request.queue_key = queue_key;
  };
  table.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t srq) { BatchOf(qp).Current().xrc_srq = srq; };
  table.wr_set_inline_data = [](ibv_qp_ex* qp, void* data, size_t length) {
    BatchOf(qp).SetInlineData({{{data, length}}});
  };
  table.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    BatchOf(qp).SetInlineData({buffers, count});
  };
  table.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
    const roce::Sge sge{address, length, lkey};
    BatchOf(qp).SetList({&sge, 1});
  };
  table.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
    BatchOf(qp).SetList(ListOf(list, count));
  };
  table.wr_start = [](ibv_qp_ex* qp) { BatchOf(qp).Start(); };
  table.wr_complete = kVerb<"wr_complete", CompleteBatch>;
  table.wr_abort = [](ibv_qp_ex* qp) { BatchOf(qp).Abort(); };
}

}  // namespace

bool WorkBatch::Supports(const Library& library, roce::QpType type, uint64_t operations) {
  uint64_t supported = 0;
  for (uint8_t value = 0; value <= static_cast<uint8_t>(SendOpcode::kAtomicWrite); ++value) {
    const auto opcode = static_cast<SendOpcode>(value);
    if (roce::CanSend(type, opcode)) supported |= FlagOf(opcode);
  }
  if (!library.HasQpOperation(Library::kAtomicWriteOffset)) {
    supported &= ~FlagOf(SendOpcode::kAtomicWrite);
  }
  if (!library.HasQpOperation(Library::kFlushOffset)) supported &= ~FlagOf(SendOpcode::kFlush);
  return (operations & ~supported) == 0;
}

void WorkBatch::Enable(Qp& qp, uint64_t operations) {
  qp.batch = std::make_unique<WorkBatch>(operations, qp.owner().profile());
  SetOperations(qp.verbs);
  SetSetters(qp.verbs);
  // What follows lies where the installed library has it, whatever this build's headers say.
  const Library& library = qp.owner().library();
  auto* bytes = reinterpret_cast<uint8_t*>(static_cast<Qp::Abi*>(&qp));
  // These two stay null unless they were asked for, as on Linux. librpma goes by that.
  if ((operations & FlagOf(SendOpcode::kAtomicWrite)) != 0) {
    roce::StoreRaw(bytes + Library::kAtomicWriteOffset, &AtomicWrite);
  }
  if ((operations & FlagOf(SendOpcode::kFlush)) != 0) {
    roce::StoreRaw(bytes + Library::kFlushOffset, &Flush);
  }
  roce::StoreRaw(bytes + library.qp_mask_offset(), kQpIsExtended);
}

void WorkBatch::NoteMistake(int error, const char* reason) {
  if (error_ != 0) return;
  error_ = error;
  reason_ = reason;
}

roce::SendRequest& WorkBatch::Add(const ibv_qp_ex& qp, SendOpcode opcode, uint32_t rkey,
                                  uint64_t remote_address) {
  if ((operations_ & FlagOf(opcode)) == 0) {
    NoteMistake(EOPNOTSUPP, "a request's opcode is not among the QP's send_ops_flags");
  }
  if (items_.size() == roce::kMaxQueueDepth) {
    NoteMistake(ENOMEM, "the batch is longer than any send queue");
    items_.clear();
  }
  // Whether a request is inline is decided by how its data is set.
  const uint8_t flags = SendFlagsOf(qp.wr_flags & ~unsigned{IBV_SEND_INLINE});
  items_.push_back({{.id = qp.wr_id,
                     .opcode = opcode,
                     .flags = flags,
                     .remote_address = remote_address,
                     .rkey = rkey}});
  return items_.back().request;
}

roce::SendRequest& WorkBatch::Current() {
  if (items_.empty()) {
    NoteMistake(EINVAL, "an ibv_wr_set_ call came before any request was begun");
    items_.emplace_back();
  }
  return items_.back().request;
}

void WorkBatch::SetList(std::span<const roce::Sge> list) {
  roce::SendRequest& request = Current();
  request.flags = static_cast<uint8_t>(request.flags & ~roce::kInline);
  if (list.size() > roce::kMaxSge) {
    NoteMistake(profile_.sge_errno, "a request has more SGEs than any QP takes");
  }
  if (error_ != 0) return;
  items_.back().first_sge = sges_.size();
  items_.back().sge_count = list.size();
  sges_.insert(sges_.end(), list.begin(), list.end());
}

void WorkBatch::SetInlineData(std::span<const ibv_data_buf> buffers) {
  const size_t start = inline_data_.size();
  if (!roce::InfoOf(Current().opcode).carries_data) {
    NoteMistake(EINVAL, "inline data was set for a request that is no send or write");
  }
  for (const ibv_data_buf& buffer : buffers) {
    if (buffer.length > roce::kMaxInlineBytes - (inline_data_.size() - start)) {
      NoteMistake(profile_.inline_errno, "a request has more inline data than any QP takes");
    }
    if (error_ != 0) return;
    const auto* data = static_cast<const uint8_t*>(buffer.addr);
    inline_data_.insert(inline_data_.end(), data, data + buffer.length);
  }
  const roce::Sge sge{start, static_cast<uint32_t>(inline_data_.size() - start), 0};
  SetList({&sge, 1});
  Current().flags |= roce::kInline;
}

int WorkBatch::Validate(Qp& qp) {
  if (error_ != 0) return Refuse(error_, reason_);
  if (!qp.TakesPosts()) return RefusePosts(qp);
  roce::QueuePair& transport = *qp.transport();
  for (const Item& item : items_) {
    if ((item.request.flags & roce::kInline) != 0) {
      sges_[item.first_sge].address += reinterpret_cast<uintptr_t>(inline_data_.data());
    }
    const std::span<roce::Sge> list(sges_.data() + item.first_sge, item.sge_count);
    if (qp.has_post_quirks) [[unlikely]] {
      if ((item.request.flags & roce::kInline) == 0) ReinterpretLengths(qp, item.request.id, list);
      if (const int error = CheckAgainstProfile(qp, item.request, list); error != 0) return error;
    }
    if (const int error = transport.ValidateSend(item.request, list); error != 0) {
      return RefuseSend(qp, item.request, list, error);
    }
  }
  if (items_.size() <= transport.send_room()) return 0;
  const roce::SendRequest& first = items_.front().request;
  return RefuseSend(qp, first, {}, transport.RefuseForRoom(first.id, items_.size()));
}

int WorkBatch::Complete(Qp& qp) {
  const std::lock_guard lock(qp.lane());
  const int error = Validate(qp);
  if (error == 0) {
    qp.lane().BeforePost(qp.transport());
    for (const Item& item : items_) {
      if (qp.doomed_send != roce::WorkStatus::kSuccess) [[unlikely]] {
        PostDoomedSend(qp, item.request);
        continue;
      }
      qp.transport()->PostSend(item.request, {sges_.data() + item.first_sge, item.sge_count});
    }
    RingSendDoorbell(qp);
  }
  Abort();
  return Refuse(error);
}

void WorkBatch::Abort() {
  items_.clear();
  sges_.clear();
  inline_data_.clear();
  error_ = 0;
  mutex_.unlock();
}

}  // namespace uroce::verbs_provider

#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "verbs_provider/verbs/private_abi.h"
#include "verbs_provider/verbs/verb.h"

namespace uroce::verbs_provider {

// A libibverbs that has loaded this plugin. A process can have several, as Python's wheels bring
// their own.
//
// The table of operations that a provider gives it has no stable order, even within one ABI number.
// So the slots are found by trial: a scratch context gets a table of numbered functions, and each
// verb's slot is read back from the public structs, or learnt by calling the verb.
class Library {
 public:
  // Registers the driver with each loaded libibverbs that lacks it.
  static void RegisterDriver(const DriverHead& head, const DriverTail& tail);
  static Library& Of(ibv_device* device);

  // The first call learns the layouts, and has `provide` give the verbs. Returns false, having said
  // why, if the layouts are not understood.
  bool Prepare(ibv_device* device, void (*provide)(Library&));

  // Slots go by the names of struct verbs_context_ops. One that this library lacks is left out.
  template <typename Function>
  void Provide(std::string_view name, Function* function) {
    if (const auto slot = slots_.find(name); slot != slots_.end()) {
      operations_[slot->second] = reinterpret_cast<void*>(function);
    }
  }

  // The same for a verb that can fail.
  template <VerbName kName, auto kFunction>
  void Provide() {
    Provide(kName.view(), kVerb<kName, kFunction>);
  }

  // Owns `command_fd` from here on. Returns null with errno set.
  ContextBlock* NewContext(ibv_device* device, int command_fd) const;
  void DeleteContext(ContextBlock* block) const;
  // A context's first query of a GID tries an ioctl, and leaves its errno. This is that query.
  void ChooseSysfsForGids(ibv_context& context) const;
  // Where the library's own struct verbs_context begins.
  void* StartOf(ContextBlock* block) const {
    return reinterpret_cast<uint8_t*>(block) + context_offset_;
  }

  // Where struct verbs_qp has its comp_mask: right after the library's struct ibv_qp_ex.
  size_t qp_mask_offset() const { return qp_mask_offset_; }
  bool HasQpOperation(size_t offset) const { return offset < qp_mask_offset_; }
  static constexpr size_t kAtomicWriteOffset = offsetof(ibv_qp_ex, wr_abort) + sizeof(void*);
  static constexpr size_t kFlushOffset = kAtomicWriteOffset + sizeof(void*);

  static constexpr size_t kMaxSlots = 192;

 private:
  struct Driver {
    Library* library;
    DriverHead head;
    std::array<void*, 8> rest;
  };

  bool Load(const std::string& path);
  bool Probe(ibv_device* device);
  template <typename Function>
  bool Find(Function*& function, const char* name, const std::string& version) const;
  ContextBlock* NewContext(ibv_device* device, int command_fd, const void* operations) const;
  bool MeasureContext(ibv_device* device);
  bool ProbeSlots(ibv_device* device);
  void ReadBackSlots(const verbs_context& scratch);
  void CallForSlots(ibv_context& scratch);
  bool ProbeQpLayout();

  void* handle_ = nullptr;
  int abi_ = 0;
  Driver driver_{};
  std::once_flag prepared_;
  bool understood_ = false;
  void (*register_driver_)(const void*) = nullptr;
  void* (*allocate_context_)(ibv_device*, int, size_t, void*, uint32_t) = nullptr;
  void (*uninit_context_)(void*) = nullptr;
  void (*set_operations_)(void*, const void*) = nullptr;
  std::map<std::string_view, size_t> slots_;
  std::array<void*, kMaxSlots> operations_{};
  size_t context_offset_ = 0;
  size_t qp_mask_offset_ = 0;
};

}  // namespace uroce::verbs_provider

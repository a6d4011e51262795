#include "verbs_provider/verbs/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "roce/text.h"
#include "verbs_provider/runtime/log.h"
#include "verbs_provider/shim/loaded_object.h"

namespace uroce::verbs_provider {
namespace {

constexpr int kOldestAbi = 25;
constexpr int kNewestAbi = 99;
constexpr uint32_t kUnknownDriver = 0;

thread_local size_t last_called_slot = Library::kMaxSlots;

template <size_t kSlot>
uintptr_t NoteCall() {
  last_called_slot = kSlot;
  return 0;
}

template <size_t... kSlots>
std::array<void*, sizeof...(kSlots)> NumberedFunctions(std::index_sequence<kSlots...> /*slots*/) {
  return {reinterpret_cast<void*>(&NoteCall<kSlots>)...};
}

const std::array<void*, Library::kMaxSlots>& Numbered() {
  static const auto functions = NumberedFunctions(std::make_index_sequence<Library::kMaxSlots>());
  return functions;
}

struct PublicField {
  std::string_view slot;
  size_t offset;  // In struct verbs_context.
};

#define UROCE_OP(name) \
  PublicField { #name, offsetof(verbs_context, context.ops.name) }
#define UROCE_COMPAT_OP(name) \
  PublicField { #name, offsetof(verbs_context, context.ops._compat_##name) }
#define UROCE_EXTENDED_OP(name) \
  PublicField { #name, offsetof(verbs_context, name) }

// Where libibverbs copies each slot to. Every version that this plugin knows has all of these.
// clang-format off
constexpr PublicField kPublicFields[] = {
    UROCE_OP(alloc_mw), UROCE_OP(bind_mw), UROCE_OP(dealloc_mw), UROCE_OP(poll_cq),
    UROCE_OP(post_recv), UROCE_OP(post_send), UROCE_OP(post_srq_recv), UROCE_OP(req_notify_cq),
    UROCE_COMPAT_OP(alloc_pd), UROCE_COMPAT_OP(async_event), UROCE_COMPAT_OP(attach_mcast),
    UROCE_COMPAT_OP(cq_event), UROCE_COMPAT_OP(create_ah), UROCE_COMPAT_OP(create_cq),
    UROCE_COMPAT_OP(create_qp), UROCE_COMPAT_OP(create_srq), UROCE_COMPAT_OP(dealloc_pd),
    UROCE_COMPAT_OP(dereg_mr), UROCE_COMPAT_OP(destroy_ah), UROCE_COMPAT_OP(destroy_cq),
    UROCE_COMPAT_OP(destroy_qp), UROCE_COMPAT_OP(destroy_srq), UROCE_COMPAT_OP(detach_mcast),
    UROCE_COMPAT_OP(modify_qp), UROCE_COMPAT_OP(modify_srq), UROCE_COMPAT_OP(query_qp),
    UROCE_COMPAT_OP(query_srq), UROCE_COMPAT_OP(reg_mr), UROCE_COMPAT_OP(rereg_mr),
    UROCE_COMPAT_OP(resize_cq),
    UROCE_EXTENDED_OP(advise_mr), UROCE_EXTENDED_OP(alloc_dm), UROCE_EXTENDED_OP(alloc_null_mr),
    UROCE_EXTENDED_OP(alloc_parent_domain), UROCE_EXTENDED_OP(alloc_td),
    UROCE_EXTENDED_OP(close_xrcd), UROCE_EXTENDED_OP(create_qp_ex),
    UROCE_EXTENDED_OP(create_srq_ex), UROCE_EXTENDED_OP(dealloc_td), UROCE_EXTENDED_OP(free_dm),
    UROCE_EXTENDED_OP(get_srq_num), UROCE_EXTENDED_OP(ibv_create_flow), UROCE_EXTENDED_OP(open_qp),
    UROCE_EXTENDED_OP(open_xrcd), UROCE_EXTENDED_OP(query_device_ex),
    UROCE_EXTENDED_OP(query_rt_values), UROCE_EXTENDED_OP(reg_dm_mr)};
// clang-format on

// Only old versions have the first. The others are for verbs that uroce lacks.
// clang-format off
constexpr PublicField kOptionalFields[] = {
    UROCE_COMPAT_OP(query_device), UROCE_EXTENDED_OP(create_counters),
    UROCE_EXTENDED_OP(create_flow_action_esp), UROCE_EXTENDED_OP(create_rwq_ind_table),
    UROCE_EXTENDED_OP(create_wq), UROCE_EXTENDED_OP(modify_cq),
    UROCE_EXTENDED_OP(modify_qp_rate_limit), UROCE_EXTENDED_OP(post_srq_ops)};
// clang-format on

}  // namespace

void Library::RegisterDriver(const DriverHead& head, const DriverTail& tail) {
  static std::mutex mutex;
  static auto& by_handle = *new std::map<void*, std::unique_ptr<Library>>;
  std::vector<std::string> paths;
  shim::LoadedObject::Any([&paths](const shim::LoadedObject& object) {
    if (object.IsLibibverbs()) paths.emplace_back(object.name());
    return false;
  });
  for (const std::string& path : paths) {
    auto library = std::make_unique<Library>();
    // That takes the loader's lock, which a constructor that comes here holds already.
    if (!library->Load(path)) continue;
    const std::lock_guard lock(mutex);
    if (by_handle.contains(library->handle_)) continue;
    Driver& driver = library->driver_ = {library.get(), head};
    std::memcpy(&driver.rest[library->abi_ >= kFirstAbiWithImport ? 1 : 0], &tail, sizeof tail);
    library->register_driver_(&driver.head);
    by_handle.emplace(library->handle_, std::move(library));
  }
}

Library& Library::Of(ibv_device* device) {
  const auto* head = static_cast<const uint8_t*>(reinterpret_cast<VerbsDevice*>(device)->driver);
  return *reinterpret_cast<const Driver*>(head - offsetof(Driver, head))->library;
}

bool Library::Prepare(ibv_device* device, void (*provide)(Library&)) {
  std::call_once(prepared_, [&] {
    understood_ = Probe(device);
    if (understood_) provide(*this);
  });
  return understood_;
}

template <typename Function>
bool Library::Find(Function*& function, const char* name, const std::string& version) const {
  function = reinterpret_cast<Function*>(dlvsym(handle_, name, version.c_str()));
  return function != nullptr;
}

bool Library::Load(const std::string& path) {
  // By handle, since the program may have loaded it with RTLD_LOCAL.
  handle_ = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  for (abi_ = kOldestAbi; handle_ != nullptr && abi_ <= kNewestAbi; ++abi_) {
    const std::string version = text::StrCat("IBVERBS_PRIVATE_", abi_);
    if (Find(register_driver_, text::StrCat("verbs_register_driver_", abi_).c_str(), version) &&
        Find(allocate_context_, "_verbs_init_and_alloc_context", version) &&
        Find(uninit_context_, "verbs_uninit_context", version) &&
        Find(set_operations_, "verbs_set_ops", version)) {
      dlerror();  // The failed look-ups are none of the program's business.
      return true;
    }
  }
  Say({"libibverbs-unknown",
       text::StrCat(path,
                    " has no provider interface that uroce knows: use rdma-core 28 or later")});
  return false;
}

// The library's struct verbs_context may be longer than this build's. Both end in the same place.
bool Library::MeasureContext(ibv_device* device) {
  auto* words = static_cast<void**>(
      allocate_context_(device, -1, sizeof(ContextBlock), nullptr, kUnknownDriver));
  if (words == nullptr) return false;
  // The device is the first field of the struct ibv_context that ends it.
  const size_t front =
      (std::find(words, words + sizeof(ContextBlock) / sizeof(void*), device) - words) *
      sizeof(void*);
  uninit_context_(words);
  std::free(words);
  constexpr size_t kPublicPart =
      offsetof(ContextBlock, extended) + offsetof(verbs_context, context);
  context_offset_ = kPublicPart - front;
  return front >= offsetof(verbs_context, context) &&
         front <= kPublicPart - offsetof(ContextBlock, room);
}

ContextBlock* Library::NewContext(ibv_device* device, int command_fd,
                                  const void* operations) const {
  auto* block = static_cast<ContextBlock*>(
      allocate_context_(device, command_fd, sizeof(ContextBlock),
                        reinterpret_cast<void*>(context_offset_), kUnknownDriver));
  if (block != nullptr) set_operations_(StartOf(block), operations);
  return block;
}

ContextBlock* Library::NewContext(ibv_device* device, int command_fd) const {
  return NewContext(device, command_fd, operations_.data());
}

void Library::DeleteContext(ContextBlock* block) const {
  uninit_context_(StartOf(block));
  std::free(block);
}

void Library::ChooseSysfsForGids(ibv_context& context) const {
  decltype(ibv_query_gid)* query = nullptr;
  ibv_gid gid{};
  if (Find(query, "ibv_query_gid", "IBVERBS_1.1")) query(&context, 1, 0, &gid);
}

bool Library::Probe(ibv_device* device) {
  if (MeasureContext(device) && ProbeSlots(device) && ProbeQpLayout()) return true;
  Say({"libibverbs-unknown",
       text::StrCat("the layout of this libibverbs (private ABI ", abi_,
                    ") is not one that uroce knows: use an older rdma-core or a newer uroce"),
       {{"abi", abi_}}});
  return false;
}

bool Library::ProbeSlots(ibv_device* device) {
  ContextBlock* scratch = NewContext(device, -1, Numbered().data());
  if (scratch == nullptr) return false;
  ReadBackSlots(scratch->extended);
  const bool complete = slots_.size() >= std::size(kPublicFields);
  if (complete) CallForSlots(scratch->extended.context);
  DeleteContext(scratch);

  // The table is sorted by name, and this slot can be reached no other way.
  slots_["create_cq_ex"] = slots_["create_cq"] + 1;
  return complete && slots_["ibv_create_flow"] == slots_["create_cq"] + 2 &&
         slots_.contains("query_port") && slots_.contains("free_context");
}

void Library::ReadBackSlots(const verbs_context& scratch) {
  const auto read_back = [&](const PublicField& field) {
    void* function = nullptr;
    std::memcpy(&function, reinterpret_cast<const uint8_t*>(&scratch) + field.offset,
                sizeof function);
    for (size_t slot = 0; slot < kMaxSlots; ++slot) {
      if (Numbered()[slot] == function) slots_[field.slot] = slot;
    }
  };
  for (const PublicField& field : kPublicFields) read_back(field);
  if (slots_.size() != std::size(kPublicFields)) return;
  for (const PublicField& field : kOptionalFields) read_back(field);
}

void Library::CallForSlots(ibv_context& scratch) {
  const auto note = [this](std::string_view name) {
    const size_t slot = std::exchange(last_called_slot, kMaxSlots);
    if (slot < kMaxSlots) slots_[name] = slot;
  };
  int (*query_port)(ibv_context*, uint8_t, void*) = nullptr;
  Padded<ibv_port_attr> port;
  if (Find(query_port, "ibv_query_port", "IBVERBS_1.1")) query_port(&scratch, 1, &port);
  note("query_port");
  // Each of these reads no more than its first argument's context and its second's vendor.
  const auto try_verb = [&](std::string_view name, const char* version, void* object) {
    void* (*verb)(void*, ibv_ece*, size_t, uint64_t, int, int) = nullptr;
    ibv_ece options{.vendor_id = 1};
    if (Find(verb, ("ibv_" + std::string(name)).c_str(), version))
      verb(object, &options, 0, 0, -1, 0);
    note(name);
  };
  ibv_pd pd{.context = &scratch};
  ibv_qp qp{.context = &scratch};
  try_verb("import_pd", "IBVERBS_1.10", &scratch);
  try_verb("import_mr", "IBVERBS_1.10", &pd);
  try_verb("import_dm", "IBVERBS_1.13", &scratch);
  try_verb("reg_dmabuf_mr", "IBVERBS_1.12", &pd);
  try_verb("query_ece", "IBVERBS_1.10", &qp);
  try_verb("set_ece", "IBVERBS_1.10", &qp);
  int (*close_device)(ibv_context*) = nullptr;
  if (Find(close_device, "ibv_close_device", "IBVERBS_1.1")) close_device(&scratch);
  note("free_context");
}

bool Library::ProbeQpLayout() {
  ibv_qp_ex* (*to_extended)(void*) = nullptr;
  if (!Find(to_extended, "ibv_qp_to_qp_ex", "IBVERBS_1.6")) return false;
  constexpr size_t kEnd = sizeof(Padded<ibv_qp_ex>) - 2 * sizeof(void*);
  for (qp_mask_offset_ = kAtomicWriteOffset; qp_mask_offset_ <= kEnd;
       qp_mask_offset_ += sizeof(void*)) {
    Padded<ibv_qp_ex> qp;
    std::memcpy(reinterpret_cast<uint8_t*>(&qp) + qp_mask_offset_, &kQpIsExtended,
                sizeof kQpIsExtended);
    if (to_extended(&qp) != nullptr) return true;
  }
  return false;
}

}  // namespace uroce::verbs_provider

#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>

// The parts of libibverbs' provider interface that distributions ship no header for, and the
// public names that are newer than the oldest headers this builds with.
namespace uroce::verbs_provider {

// A public struct with zeroed room behind it, where libibverbs keeps private and newer fields.
template <typename Verbs>
struct Padded {
  Verbs verbs{};
  std::array<uint8_t, 128> room{};
};

class Context;

struct ContextBlock {
  Context* owner;
  std::array<uint8_t, 1024> room;  // struct verbs_context grows at its front.
  verbs_context extended;

  static ContextBlock* Of(ibv_context* context) {
    constexpr size_t kOffset = offsetof(ContextBlock, extended) + offsetof(verbs_context, context);
    return reinterpret_cast<ContextBlock*>(reinterpret_cast<uint8_t*>(context) - kOffset);
  }
};

struct VerbsMr {
  enum Type : uint32_t { kPlain, kNull, kImported, kDmabuf };
  ibv_mr mr;
  Type type;
  int access;
};

struct ListNode {
  void* next;
  void* previous;
};

// The start of struct verbs_sysfs_dev.
struct SysfsDevice {
  ListNode entry;
  void* provider_data;
  const void* match;
  unsigned flags;
  char sysfs_name[IBV_SYSFS_NAME_MAX];
  dev_t character_device;
  char device_name[IBV_SYSFS_NAME_MAX];
};

struct VerbsDevice {
  ibv_device device;
  const void* driver;
  int references;
  ListNode entry;
  SysfsDevice* sysfs;
  uint64_t core_support;
};
inline constexpr uint64_t kCoreSupportsOptionalAccess = 1;

// struct verbs_device_ops. Before ABI 34 it has no entry for importing a context.
struct DriverHead {
  const char* name;
  uint32_t min_kernel_abi;
  uint32_t max_kernel_abi;
  const void* match_table;
  const void* static_providers;
  bool (*match_device)(SysfsDevice*);
  verbs_context* (*alloc_context)(ibv_device*, int command_fd, void* private_data);
};
struct DriverTail {
  VerbsDevice* (*alloc_device)(SysfsDevice*);
  void (*free_device)(VerbsDevice*);
};
inline constexpr int kFirstAbiWithImport = 34;

// In the comp_mask of struct verbs_qp.
inline constexpr uint32_t kQpIsExtended = 1 << 1;

inline constexpr uint32_t kAccessFlushGlobal = 1 << 8;
inline constexpr uint64_t kQpWithFlush = 1 << 11;
inline constexpr uint64_t kQpWithAtomicWrite = 1 << 12;
inline constexpr uint64_t kDeviceFlushGlobal = uint64_t{1} << 38;
inline constexpr uint64_t kDeviceAtomicWrite = uint64_t{1} << 40;

}  // namespace uroce::verbs_provider

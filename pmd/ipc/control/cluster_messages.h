#pragma once

#include <cstdint>

#include "pmd/ipc/control/channel.h"

// What the `uroce` command asks of an engine that has --hosts.
namespace uroce::pmd {

// In the runtime folder.
inline constexpr char kHostsFile[] = "hosts";        // For /etc.
inline constexpr char kHostListFile[] = "hostfile";  // A name in each line.
inline constexpr char kOpenMpiHostsFile[] = "hostfile.openmpi";
inline constexpr char kOpenMpiSettingsFile[] = "openmpi.conf";
inline constexpr char kSharedMemoryFolder[] = "shm";  // A tmpfs, but only inside the cluster.
inline constexpr char kSpareFolder[] = "mnt";         // To mount something on for a moment.
// In a host's folder.
inline constexpr char kHostNameFile[] = "hostname";
inline constexpr char kBootIdFile[] = "boot_id";

// Has the host's folder written. The reply's descriptors are its namespaces, in the order of
// `Namespace`. A refusal's text is for the user.
struct EnterHost {
  static constexpr uint16_t kType = kSessionMessages + 0x50;
  // All hosts have the same first three.
  enum Namespace { kUser, kPid, kMount, kNetwork, kUts, kIpc, kNamespaces };
  // The one that the request comes from, or the first for a request from outside.
  static constexpr uint32_t kOwnHost = UINT32_MAX;
  using Reply = uint32_t;  // The host.
  uint32_t host = kOwnHost;
};

// The reply's text has lines for the user. A refusal's text says what could not be written.
struct DescribeFabric {
  static constexpr uint16_t kType = kSessionMessages + 0x51;
  using Reply = Empty;
  // Writes --fabric-report and --fabric-html, and gives the report instead of a short status.
  uint8_t conclude = 0;
};

}  // namespace uroce::pmd

#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace uroce::pmd {

// Whether device arguments name a virtual device, such as net_tap0, rather than one on a bus.
bool IsVirtualDevice(std::string_view devargs);

// Whether they name net_af_packet, whose sockets uroce opens itself.
bool IsPacketDevice(std::string_view devargs);

// Which kernel driver a PCI device must have for DPDK, in words.
std::string AdviceOnBinding(const std::string& devargs);

// The errors that DPDK has logged since the last call, as " (DPDK: ...)", or nothing.
std::string TakeDpdkErrors();
// "cannot `what`", with the errno's text and those errors.
absl::Status DpdkFailure(const char* what, int error);

}  // namespace uroce::pmd

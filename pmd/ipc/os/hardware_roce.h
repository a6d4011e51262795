#pragma once

#include <map>
#include <string>

namespace uroce::pmd {

// A NIC whose own RoCE v2 is on takes UDP port 4791 before the kernel sees it. For each interface
// of such a NIC, by name, this gives the cause and the cure in words.
std::map<std::string, std::string> FindHardwareRoce();

}  // namespace uroce::pmd

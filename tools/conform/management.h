#pragma once

#include "tools/conform/packets.h"

// The same as packets.h for the messages of the connection manager, in which the runner plays one
// end of one connection.
namespace uroce::conform {

// Such as REQ.
bool IsManagementName(const std::string& name);
std::string ManagementFields(const std::string& name, bool injected);

// Where the runner pretends to listen. It differs from case to case.
uint16_t RunnersPort(const Connection& connection);

std::vector<uint8_t> ManagementFrameFor(const Pattern& message, const Connection& connection);
absl::StatusOr<Observation> ObserveManagement(const roce::Packet& packet, Connection& connection);

}  // namespace uroce::conform

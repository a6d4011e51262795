#pragma once

#include <string>

namespace uroce::tools {

// Cuts off the part of a frame with which a killed engine's capture may end, and which readers take
// for damage. It leaves alone a file that another engine has taken over.
void CutTornFrame(const std::string& capture_path);

}  // namespace uroce::tools

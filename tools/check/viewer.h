#pragma once

#include <string>

#include "tools/check/result.h"

// The part of the page in which a reader zooms into a connection's PSNs, and reads its frames.
namespace uroce::check {

// Which of its connection's ends sent the request that the frame is, or answers.
inline size_t SenderOfRequest(const Arrow& arrow) {
  return arrow.from_a != arrow.headers.info().Has(roce::kResponse) ? 0 : 1;
}

// Opens the viewer on the requests of that end, at a frame or, for 0, on all of them.
std::string ViewerButton(size_t connection, size_t end, uint64_t id, const std::string& label);

// The viewer with its data and script. It comes after the buttons.
std::string Viewer(const Result& result, const std::string& legend);

}  // namespace uroce::check

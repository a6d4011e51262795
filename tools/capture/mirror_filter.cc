#include "tools/capture/mirror_filter.h"

#include <cstdlib>

#include "roce/mix.h"

namespace uroce::capture {
namespace {

constexpr int64_t kFirstCopyWindowNs = 200'000;
constexpr int64_t kSamePointWindowNs = 1'000'000;
constexpr int64_t kOtherPointWindowNs = 1'000'000'000;  // Allows for two hosts' clocks.

bool IsPartOfRead(const roce::Packet& packet) {
  const roce::Message message = packet.info().message;
  return message == roce::Message::kRead || message == roce::Message::kReadResponse;
}

bool IsNak(const roce::Packet& packet) {
  return packet.info().Has(roce::kAeth) && roce::AckKindOf(packet.syndrome) != roce::AckKind::kAck;
}

}  // namespace

MirrorFilter::Direction& MirrorFilter::DirectionOf(const roce::Gid& from, const roce::Gid& to) {
  const auto low = [](const roce::Gid& gid) { return roce::Load64(&gid.bytes[8]); };
  return directions_[roce::Mix(roce::Mix(low(from)) + low(to)) % directions_.size()];
}

bool MirrorFilter::IsCopyAtSamePoint(const Frame& frame, const Original& first,
                                     const Direction& direction) {
  const int64_t window = direction.copies > 0 ? kSamePointWindowNs : kFirstCopyWindowNs;
  if (first.has_copy || std::abs(frame.time_ns - first.time_ns) > window) return false;
  if (first.ordinal > 2 * direction.copies + 1) return false;
  if (direction.copies > 0) return true;
  const roce::Envelope& envelope = frame.packet.envelope;
  const Direction& reverse = DirectionOf(envelope.destination, envelope.source);
  return reverse.last_prompt <= first.number &&
         (!IsPartOfRead(frame.packet) || reverse.last_read <= first.number);
}

bool MirrorFilter::IsCopy(const Frame& frame, const Decoded& decoded) {
  const roce::Packet& packet = frame.packet;
  Direction& direction = DirectionOf(packet.envelope.source, packet.envelope.destination);
  Original& first = originals_[decoded.identity % originals_.size()];
  const bool repeats = first.identity == decoded.identity;
  if (repeats && first.sound == frame.sound()) {
    if (first.capture_point != decoded.capture_point) {
      if (std::abs(frame.time_ns - first.time_ns) <= kOtherPointWindowNs) return true;
    } else if (IsCopyAtSamePoint(frame, first, direction)) {
      first.has_copy = true;
      ++direction.copies;
      return true;
    }
  }
  first = {.identity = decoded.identity,
           .capture_point = decoded.capture_point,
           .number = frame.number,
           .time_ns = frame.time_ns,
           .ordinal = direction.originals++,
           .sound = frame.sound()};
  if (repeats || IsNak(packet)) direction.last_prompt = frame.number;
  if (IsPartOfRead(packet)) direction.last_read = frame.number;
  return false;
}

}  // namespace uroce::capture

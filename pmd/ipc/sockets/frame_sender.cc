#include "pmd/ipc/sockets/frame_sender.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>

#include "roce/wire/icrc.h"

namespace uroce::pmd {
namespace {

// An F_SETSIG value that no program chooses.
constexpr int kSenderMark = SIGWINCH;

bool IsMarked(int socket) { return syscall(SYS_fcntl, socket, F_GETSIG, 0) == kSenderMark; }

bool ParseUnpadded(roce::Bytes frame, roce::Packet& packet) {
  return roce::ParseFrame(frame, packet) == roce::ParseResult::kOk &&
         packet.datagram.end() == frame.end();
}

// How many frames can leave together with the first, which is `first`.
size_t LengthOfBatch(std::span<const roce::MutableBytes> frames, const roce::Packet& first,
                     size_t bth_offset) {
  const size_t size = frames.front().size();
  size_t bytes = first.datagram.size();
  roce::Packet packet = roce::kBlankPacket;
  size_t count = 1;
  for (; count < std::min(frames.size(), roce::kMaxBatchPackets); ++count) {
    const roce::Bytes frame = frames[count];
    if (frame.size() > size || frames[count - 1].size() < size || !ParseUnpadded(frame, packet) ||
        packet.envelope != first.envelope ||
        (bytes += frame.size() - bth_offset) > roce::kMaxBatchBytes) {
      break;
    }
  }
  return count;
}

roce::Counter CounterFor(int error) {
  if (error == EMSGSIZE) return roce::Counter::kDropOversize;
  if (error == EBADMSG) return roce::Counter::kDropMalformed;
  return error == ENOBUFS ? roce::Counter::kDropQueueFull : roce::Counter::kDropLinkDown;
}

}  // namespace

size_t FrameSender::Outgoing::GatherPackets(iovec* vectors) const {
  size_t total = 0;
  for (const roce::MutableBytes frame : frames) {
    *vectors++ = {&frame[bth_offset], frame.size() - bth_offset};
    total += frame.size() - bth_offset;
  }
  return total;
}

size_t FrameSender::Send(std::span<const roce::MutableBytes> frames, roce::Counters& counters) {
  roce::Packet first = roce::kBlankPacket;
  size_t done = 0;
  while (done < frames.size()) {
    const auto rest = frames.subspan(done);
    Outgoing batch{rest.first(1)};
    if (ParseUnpadded(rest.front(), first)) {
      batch.envelope = &first.envelope;
      batch.ip_offset = first.datagram.data() - rest.front().data();
      batch.bth_offset = batch.ip_offset + roce::kUdpBytes +
                         (first.envelope.source.IsIpv4() ? roce::kIpv4Bytes : roce::kIpv6Bytes);
      if (batches_) batch.frames = rest.first(LengthOfBatch(rest, first, batch.bth_offset));
    }
    int error = SendNumbered(batch);
    // That is how a kernel or a device without the offload says so. So does a smaller path MTU.
    if (batch.frames.size() > 1 && (error == EINVAL || error == EIO)) {
      batch.frames = rest.first(1);
      error = SendNumbered(batch);
      if (error == 0) SendNoBatches();
    }
    if (error == EAGAIN) break;
    if (error != 0) counters.Add(CounterFor(error), batch.frames.size());
    done += batch.frames.size();
  }
  return done;
}

// Whoever cuts the batch counts its ids up from the first, and the ICRC covers them.
int FrameSender::SendNumbered(const Outgoing& batch) {
  if (batch.envelope != nullptr && batch.envelope->source.IsIpv4()) {
    uint16_t id = 0;
    for (const roce::MutableBytes frame : batch.frames) {
      roce::SetIpv4Id(frame.subspan(batch.ip_offset), id++);
    }
  }
  return SendBatch(batch);
}

int FrameSender::Keep(Descriptor socket) {
  syscall(SYS_fcntl, socket.get(), F_SETSIG, kSenderMark);
  return socket.Release();
}

void FrameSender::Close(int socket) {
  if (IsMarked(socket)) syscall(SYS_close, socket);
}

int FrameSender::SendMessage(int socket, const msghdr& message) {
  if (!IsMarked(socket)) return EAGAIN;
  return syscall(SYS_sendmsg, socket, &message, 0) < 0 ? errno : 0;
}

}  // namespace uroce::pmd

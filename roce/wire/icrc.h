#pragma once

#include <cstdint>

#include "roce/wire/packet.h"

namespace uroce::roce {

// The invariant CRC (annex A17.3.3) of a datagram: an IP header without options, UDP, the BTH and
// all that follows, ending in the four bytes where the ICRC is kept, lowest byte first.
uint32_t ComputeIcrc(Bytes datagram);
// The same, for a datagram that lies in two parts.
uint32_t ComputeIcrc(Bytes ip_and_udp, Bytes from_bth);

inline bool HasValidIcrc(const Packet& packet) {
  return ComputeIcrc(packet.datagram) == LoadRaw<uint32_t>(packet.datagram.last(kIcrcBytes).data());
}

// Fills in the ICRC of a frame that ParseFrame() accepts and that has no Ethernet padding.
void SealFrame(MutableBytes frame);

// The rest are for datagrams of at most kMaxFrameBytes, whose size is a multiple of four.

// These change a field and the ICRC with it, without reading the payload. A wrong ICRC stays wrong.
void SetIpv4Id(MutableBytes datagram, uint16_t id);
void SetSourcePort(MutableBytes datagram, uint16_t port);

// The ICRC covers the IPv4 id, which a UDP socket does not report. This writes the id that makes
// the ICRC right. If none does, as for all but one in 65536 damaged datagrams, it returns false and
// changes nothing.
bool RecoverIpv4Id(MutableBytes datagram);

}  // namespace uroce::roce

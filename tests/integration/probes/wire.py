"""Raw frames on an interface: `listen IFACE` prints them in hex, `send IFACE HEX...` sends them."""

import socket
import struct
import sys

ETH_P_ALL = 3
SOL_PACKET = 263
PACKET_AUXDATA = 8
TP_STATUS_VLAN_VALID = 0x10
MAX_FRAMES = 2000


def listen(wire):
    wire.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    wire.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    print("listening", file=sys.stderr, flush=True)
    for _ in range(MAX_FRAMES):
        frame, notes, _, _ = wire.recvmsg(1 << 17, 64)
        for _, _, note in notes:
            # The kernel takes a VLAN tag off before any socket sees the frame.
            status, tag = struct.unpack_from("I12xH", note)
            if status & TP_STATUS_VLAN_VALID:
                frame = frame[:12] + struct.pack("!HH", 0x8100, tag) + frame[12:]
        print(frame.hex(), flush=True)


def main(action, iface, *frames):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as wire:
        wire.bind((iface, ETH_P_ALL))
        if action == "listen":
            listen(wire)
        for frame in frames:
            wire.send(bytes.fromhex(frame))


if __name__ == "__main__":
    main(*sys.argv[1:])

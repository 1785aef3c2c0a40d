"""Sends the frames given in hexadecimal on a link, and prints what comes until a second of silence."""

import socket
import sys

ETH_P_ALL = 3
SOL_PACKET, PACKET_AUXDATA = 263, 8


def receive(link: socket.socket) -> bytes:
    """The kernel takes the outer VLAN tag out of a frame, and reports it on the side."""
    frame, [(_, _, info)], _, _ = link.recvmsg(4096, 64)
    control, kind = (int.from_bytes(info[at : at + 2], sys.byteorder) for at in (16, 18))
    tag = kind.to_bytes(2, "big") + control.to_bytes(2, "big") if kind else b""
    return frame[:12] + tag + frame[12:]


def main(name: str, *frames: str) -> None:
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    link.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
    link.bind((name, 0))
    link.settimeout(1)
    for frame in frames:
        link.send(bytes.fromhex(frame))
    try:
        for _ in range(1000):
            print(receive(link).hex())
    except TimeoutError:
        pass


main(*sys.argv[1:])

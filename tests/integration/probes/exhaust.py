"""Makes things of one kind until that fails or MOST exist: `exhaust.py KIND MOST`.

It prints how many it made and the errno's name. It calls the C libraries where pyverbs would
lose the errno, or has no such call.
"""

import ctypes
import errno
import itertools
import os
import resource
import socket
import struct
import sys
from ctypes import c_void_p as Pointer

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.srq import SRQ, SrqInitAttrEx
from pyverbs.xrcd import XRCD, XRCDInitAttr

VERBS = ctypes.CDLL("libibverbs.so.1", use_errno=True)
CM = ctypes.CDLL("librdmacm.so.1", use_errno=True)
RDMA_PS_UDP = 0x111


def made(function, *arguments):
    """Calls a function that returns a pointer."""
    function.restype = Pointer
    if (result := function(*arguments)) is None:
        raise OSError(ctypes.get_errno(), function.__name__)
    return Pointer(result)


def done(function, *arguments):
    if function(*arguments) != 0:
        raise OSError(ctypes.get_errno(), function.__name__)


def open_device():
    devices = made(VERBS.ibv_get_device_list, None)
    return made(VERBS.ibv_open_device, Pointer.from_address(devices.value))


def address(text):
    return struct.pack("=HH4s8x", socket.AF_INET, 0, socket.inet_aton(text))


def processes():
    """Each child keeps the device open until this process ends."""
    parent_gone, parent_alive = os.pipe()
    while True:
        answer, answering = os.pipe()
        if os.fork() == 0:
            os.close(parent_alive)
            try:
                open_device()
                os.write(answering, b"\0")
            except OSError as error:
                os.write(answering, bytes([error.errno]))
            os.read(parent_gone, 1)
            os._exit(0)
        os.close(answering)
        [number] = os.read(answer, 1)
        os.close(answer)
        if number != 0:
            raise OSError(number, "ibv_open_device")
        yield


def connections():
    """That of `uroce run`, then bare sockets, which are cheap, and processes for the last few."""
    yield
    held = []
    for _ in range(int(sys.argv[2]) - 5):
        held.append(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        yield held[-1].connect(f"\0uroce/{os.geteuid()}/{os.environ['UROCE_NAME']}")
    yield from processes()


def new_xrcd(context):
    mask = e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS
    return XRCD(context, XRCDInitAttr(mask, os.O_CREAT, -1))


def xrc_domains():
    context, held = Context(name="uroce0"), []
    try:
        while True:
            yield held.append(new_xrcd(context))
    except PyverbsRDMAError as error:
        raise OSError(error.error_code, "ibv_open_xrcd") from error


def xrc_srqs():
    """A process can have only so many, so children make them in turn, and keep them."""
    parent_gone, parent_alive = os.pipe()
    wanted = int(sys.argv[2])
    while True:
        answer, answering = os.pipe()
        if os.fork() == 0:
            os.close(parent_alive)
            hold_xrc_srqs(wanted, answering, parent_gone)
        os.close(answering)
        count, error = struct.unpack("2I", os.read(answer, 8))
        yield from range(count)
        if error != 0:
            raise OSError(error, "ibv_create_srq_ex")
        wanted -= count


def hold_xrc_srqs(wanted, answering, parent_gone):
    """Tells how many it has made, and the errno that kept them below this process's limit. It never
    returns, since pyverbs would close them along with their domain."""
    context, held, refusal = Context(name="uroce0"), [], 0
    attributes = SrqInitAttrEx(max_wr=1)
    attributes.srq_type = e.IBV_SRQT_XRC
    attributes.xrcd, attributes.pd, attributes.cq = new_xrcd(context), PD(context), CQ(context, 1)
    attributes.comp_mask = (e.IBV_SRQ_INIT_ATTR_TYPE | e.IBV_SRQ_INIT_ATTR_XRCD
                            | e.IBV_SRQ_INIT_ATTR_PD | e.IBV_SRQ_INIT_ATTR_CQ)
    try:
        for _ in range(min(wanted, context.query_device().max_srq)):
            held.append(SRQ(context, attributes))
    except PyverbsRDMAError as error:
        refusal = error.error_code
    os.write(answering, struct.pack("2I", len(held), refusal))
    os.read(parent_gone, 1)
    os._exit(0)


def channels():
    while True:
        yield made(CM.rdma_create_event_channel)


def memberships():
    channel, cm_id = made(CM.rdma_create_event_channel), Pointer()
    done(CM.rdma_create_id, channel, ctypes.byref(cm_id), None, RDMA_PS_UDP)
    done(CM.rdma_bind_addr, cm_id, address("127.0.0.1"))
    while True:
        yield done(CM.rdma_join_multicast, cm_id, address("239.1.1.1"), None)


def main(kind, most):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    count, outcome = 0, "none"
    try:
        for _ in itertools.islice(globals()[kind](), int(most)):
            count += 1
    except OSError as error:
        outcome = errno.errorcode[error.errno]
    print(count, outcome, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Asks for the deepest queues with almost no address space left, and prints each errno's name.

Then it makes a small QP, and prints how many QPs the engine knows of.
"""

import errno
import json
import resource
import subprocess
from pathlib import Path

import pyverbs.enums as e
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

SPARE_BYTES = 4 << 20


def main():
    context = Context(name="uroce0")
    most, pd, cq = context.query_device(), PD(context), CQ(context, 1)
    srq = SRQ(pd, SrqInitAttr(SrqAttr(1, most.max_srq_sge)))
    deepest = SrqAttr(most.max_srq_wr, most.max_srq_sge)

    def make_qp(depth):
        return QP(pd, QPInitAttr(scq=cq, rcq=cq, cap=QPCap(depth, 1, most.max_sge, 1, 1024)))

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, before[1]))
    for attempt in (lambda: CQ(context, most.max_cqe), lambda: cq.resize(most.max_cqe),
                    lambda: SRQ(pd, SrqInitAttr(deepest)),
                    lambda: srq.modify(deepest, e.IBV_SRQ_MAX_WR), lambda: make_qp(most.max_qp_wr)):
        try:
            attempt()
        except PyverbsRDMAError as error:
            print(errno.errorcode[error.error_code])
    resource.setrlimit(resource.RLIMIT_AS, before)
    with make_qp(1):
        print(len(json.loads(subprocess.check_output(["uroce", "stats", "--json"]))["qps"]), "QP")


if __name__ == "__main__":
    main()

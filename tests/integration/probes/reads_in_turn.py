"""`reads_in_turn.py reader|server PEER_ADDRESS DEPTH`: one end of three long reads.

The reader posts each read only once the server has taken the one before, which a file tells it.
The server prints its QP's state after the third.
"""

import json
import sys
import time
from pathlib import Path

import pyverbs.enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR
from rc_end import gid_of, publish, wait_for

PACKETS = 64
BYTES = PACKETS * 1024
ACCESS = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_READ

role, peer_address, depth = sys.argv[1:]
context = Context(name="uroce0")
pd, cq = PD(context), CQ(context, 4)
mr = MR(pd, BYTES, ACCESS)
qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(max_send_wr=4)))
publish(Path(f"{role}.json"), json.dumps([qp.qp_num, mr.rkey, mr.buf]))
wait_for(peers := Path("server.json" if role == "reader" else "reader.json"))
attributes = QPAttr()
attributes.dest_qp_num, rkey, address = json.loads(peers.read_text())
attributes.qp_access_flags = ACCESS
attributes.path_mtu = e.IBV_MTU_1024
attributes.max_rd_atomic = attributes.max_dest_rd_atomic = int(depth)
attributes.ah_attr = AHAttr(is_global=1, port_num=1,
                            gr=GlobalRoute(dgid=gid_of(peer_address), sgid_index=1))
qp.to_rts(attributes)

for turn in range(3):
    if role == "reader":
        wait_for(Path(f"turn-{turn}"))
        read = SendWR(opcode=e.IBV_WR_RDMA_READ, num_sge=1, sg=[SGE(mr.buf, BYTES, mr.lkey)])
        read.set_wr_rdma(rkey, address)
        qp.post_send(read)
    else:
        Path(f"turn-{turn}").touch()
        while True:
            now = qp.query(e.IBV_QP_STATE | e.IBV_QP_RQ_PSN)[0]
            if now.rq_psn != turn * PACKETS or now.qp_state != e.IBV_QPS_RTS:
                break
            time.sleep(0.004)
if role == "reader":
    wait_for(Path("done"))
else:
    Path("done").touch()
    print("RTS" if now.qp_state == e.IBV_QPS_RTS else "ERR")

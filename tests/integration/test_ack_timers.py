"""The ACK timer of a fast sender under loss, as its capture shows it."""

import pytest

pytestmark = pytest.mark.ci

EXPONENT = 8
TIMEOUT_SECONDS = 4.096e-6 * 2**EXPONENT
ACKNOWLEDGE, SEQUENCE_NAK = 17, 0x60
PSN_SPACE = 1 << 24


def waits_before_timeouts(rows):
    """For each return to an old PSN that no NAK asked for: the time since a response last made that
    PSN the oldest one, divided among the timeouts since."""
    oldest_since, timeouts, asked_for, next_psn = {}, {}, set(), None
    for time, opcode, psn, syndrome, comment in rows:
        time, psn = float(time), int(psn)
        if int(opcode) == ACKNOWLEDGE:
            if "dropped" in comment:
                continue
            if int(syndrome) == SEQUENCE_NAK:
                asked_for.add(psn)
            oldest_since.setdefault(psn if int(syndrome) == SEQUENCE_NAK else (psn + 1) % PSN_SPACE,
                                    time)
            continue
        went_back = next_psn is not None and (psn - next_psn) % PSN_SPACE > PSN_SPACE // 2
        next_psn = (psn + 1) % PSN_SPACE
        if went_back and psn in asked_for:
            asked_for.remove(psn)
        elif went_back and psn in oldest_since:
            timeouts[psn] = timeouts.get(psn, 0) + 1
            yield (time - oldest_since[psn]) / timeouts[psn]


def test_no_timer_fires_early_and_the_traffic_is_legal(lab):
    capture = lab.folder / "loss.pcapng"
    engine = lab.engine("--fault", "loss=1%", "--seed", 1, "--pcap", capture).up()
    engine.pair(f"ib_write_bw -F -u {EXPONENT} -s 16384 -m 1024 -n 1500")
    engine.down()
    lab.local.uroce("check", capture)

    fields = ["frame.time_relative", "infiniband.bth.opcode", "infiniband.bth.psn",
              "infiniband.aeth.syndrome", "frame.comment"]
    table = lab.local.run("tshark", "-r", capture, "-T", "fields", *(f"-e{f}" for f in fields))
    waits = list(waits_before_timeouts(row.split("\t") for row in table.stdout.splitlines()))
    print(f"{len(waits)} timeouts, the earliest after {min(waits) * 1e3:.3f} ms")
    assert min(waits) >= TIMEOUT_SECONDS

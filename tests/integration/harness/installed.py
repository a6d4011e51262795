"""Tries an installed uroce as a user would."""

import dataclasses
import re
from pathlib import Path

from .host import Host
from .rdma_cm import run_pair
from .tree import SOURCE


def using(prefix: Path, host: Host) -> Host:
    env = {**host.env, "PATH": f"{prefix}/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    return dataclasses.replace(host, binary=prefix / "bin/uroce", env=env)


def use_everything(user: Host) -> None:
    """Runs what a user would, with the checkout out of reach."""
    user.run("test", "-e", SOURCE / "CMakeLists.txt", status=1)
    engine = user.engine("--pcap", "run.pcap", "--profile", "connectx-5").up()
    _, client = engine.pair("ibv_rc_pingpong -g 1 -c -n 20")
    assert "20 iters" in client.stdout
    _, client = run_pair(engine, "rping -s -a 127.0.0.1 -C 3", engine,
                         "rping -c -a ADDRESS -C 3 -V -v", "127.0.0.1")
    assert client.stdout.count("ping data") == 3
    engine.down()
    report = user.uroce("check", "run.pcap").stdout
    assert "20 sends" in report and "Conforms" in report
    assert re.search(r"Met (\d+) of \1 ", user.uroce("sim", "single-flow", "--case=mtu4096").stdout)
    assert "ud." in user.uroce("conform", "--list").stdout
    strict = user.engine("--strict").run("ibv_devinfo")
    assert "uroce0" in strict.stdout and "LD_PRELOAD" not in strict.stderr

"""Explanations as programs get them, the log's options, stats, top and the counter files.

tests/roce/explanations_test.cc walks through every status and event of the transport.
"""

import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from harness.process import wait_until

ci = pytest.mark.ci

PORT = "/sys/class/infiniband/uroce0/ports/1"
OVERRUN = r"remote write of 1000 B at 0x\w+ with rkey 0x\w+: it ends 1 B past the MR"


def start(lab, engine, steps, *options, env={}):
    """Runs steps of probes/mishaps.py, with options for this run alone."""
    probe = lab.source("tests/integration/probes/mishaps.py")
    return lab.local.start(lab.local.binary, "run", *engine.options, *options, "--",
                           "/usr/bin/python3", probe, *steps.split(), env=env)


def paused(lab, engine, steps, env={}):
    process = start(lab, engine, f"{steps} pause", env=env)
    process.wait_for_output("paused")
    pid, = process.children()
    return process, pid


def stats(engine):
    return json.loads(engine.uroce("stats", "--json").stdout)


def test_both_sides_explain_and_repeats_are_counted(lab, engine):
    lines = start(lab, engine, "overruns:12 teardown").wait().stderr.splitlines()
    assert re.fullmatch(rf"uroce: QP \d+: QP_ACCESS_ERR: {OVERRUN} \(sent by QP \d+\)", lines[0])
    assert re.fullmatch(r"uroce: QP \d+: REM_ACCESS_ERR for write of 1000 B, wr_id 0x7: QP \d+ "
                        rf"refused rkey 0x\w+: {OVERRUN}", lines[1])
    assert len(lines) == 12
    assert all(line.startswith("uroce: left out 7 more like this: QP ") for line in lines[10:])


def test_each_run_chooses_its_level_and_file(lab, engine):
    log = lab.local.folder / "shared.log"
    quiet = start(lab, engine, "overruns", "--quiet")
    verbose = start(lab, engine, "teardown", "--verbose")
    logging = [start(lab, engine, "overruns:2", "--log", log.name) for _ in range(2)]
    assert [run.wait().stderr for run in [quiet, *logging]] == ["", "", ""]
    assert "WR_FLUSH_ERR for 1 receive" in verbose.wait().stderr
    pids = re.findall(r"^uroce: python3\[(\d+)\]: QP \d+: .*past the MR", log.read_text(), re.M)
    assert len(pids) == len(log.read_text().splitlines()) == 8 and len(set(pids)) == 2
    assert engine.status()["options"] == "none"


def test_a_json_log_has_codes_numbers_and_the_same_words(lab, engine):
    log = lab.local.folder / "log.jsonl"
    run = start(lab, engine, "overruns:7", "--log", log.name, "--log-format", "json")
    assert run.wait().stderr == ""
    target, writer, *rest = map(json.loads, log.read_text().splitlines())
    assert (target["code"], target["event"]) == ("async-error", "QP_ACCESS_ERR")
    assert re.fullmatch(rf"QP {target['qp']}: QP_ACCESS_ERR: {OVERRUN} .*", target["message"])
    assert {"program": "python3", "code": "send-failed", "status": "REM_ACCESS_ERR",
            "length": 1000, "wr_id": "0x7"}.items() <= writer.items()
    refusal, access, cause = writer["details"]
    assert (refusal["peer_qp"], refusal["rkey"]) == (target["qp"], access["rkey"])
    assert cause == {"code": "past-the-end", "bytes": 1, "object": "MR"}
    assert {(line["code"], line["count"], line["details"][0]["code"]) for line in rest[-2:]} == \
        {("left-out", 2, "async-error"), ("left-out", 2, "send-failed")}


def test_json_lines_name_a_refused_verb_and_survive_any_program_name(engine):
    # rping's address is not this machine's, which the engine finds out.
    script = """exec -a $'a"\\\\\\xff' rping -s -a 192.0.2.1"""
    result = engine.uroce("run", "--log-format", "json", "--", "bash", "-c", script, status=None)
    line, = [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")]
    assert (line["code"], line["verb"]) == ("verb-refused", "rdma_bind_addr")
    assert line["message"].endswith(f"({line['errno']})")
    assert line["program"] == 'a"\\\ufffd'


def test_an_unknown_log_format_is_refused(engine):
    result = engine.uroce("run", "--log-format", "xml", "--", "true", status=125)
    assert "'xml' is neither text nor json" in result.stderr


@ci
def test_up_leaves_its_log_options_for_env_and_later_runs(lab):
    engine = lab.engine()
    engine.uroce("up", "--log", "up.log", "--log-format", "json")
    log = engine.host.folder / "up.log"
    assert f"export UROCE_LOG={log}\n" in engine.uroce("env").stdout
    assert engine.run("printenv", "UROCE_LOG").stdout == f"{log}\n"
    assert engine.run("printenv", "UROCE_LOG_FORMAT").stdout == "json\n"
    other = engine.uroce("run", "--log", "other.log", "--", "printenv", "UROCE_LOG")
    assert other.stdout == f"{log.with_name('other.log')}\n"


def test_a_log_that_cannot_be_written_is_refused(engine):
    result = engine.uroce("run", "--log", "/proc/x.log", "--", "echo", "ran", status=125)
    assert result.output == "uroce: --log: cannot write /proc/x.log: No such file or directory\n"


@ci
def test_a_requester_learns_what_became_of_its_peer(lab, engine):
    peer, pid = paused(lab, engine, "idle")
    qp = int(peer.so_far().stdout.split()[1])
    assert f"8 tries: peer QP {qp} is still in INIT" in \
        start(lab, engine, f"write_to:{qp}").wait().stderr
    assert "the QP is in INIT, and receives only from RTR on" in peer.close().stderr
    wait_until(lambda: not stats(engine)["processes"], "the engine to notice")
    assert f"peer QP {qp} is gone: its process has exited (pid {pid})" in \
        start(lab, engine, f"write_to:{qp}").wait().stderr


@ci
def test_a_fault_is_blamed_and_the_devices_own_errors_are_explained(lab):
    engine = lab.engine("--fault", "loss=100%").up()
    program = start(lab, engine, "hasty_write event event")
    program.wait_for_output("waiting")
    assert re.search(r"RETRY_EXC_ERR .* in 8 tries; .*loss=100%.* 8 ", program.so_far().stderr)
    seen = stats(engine)
    assert [qp["counters"]["drop_fault"] for qp in seen["qps"]] == [8, 0]
    assert seen["processes"][0]["counters"]["drop_fault"] == 8

    engine.uroce("fault", "link-down")
    program.wait_for_output("event 10")
    assert engine.uroce("run", "--", "cat", f"{PORT}/counters/link_downed").stdout == "1\n"
    engine.down()
    result = program.wait(status=None)
    assert "event 8" in result.stdout
    assert "PORT_ERR: the link of uroce0 has gone down" in result.stderr
    assert "DEVICE_FATAL: the engine has gone" in result.stderr


@ci
def test_stats_shows_devices_processes_and_qps_of_a_stopped_program(lab):
    engine = lab.engine("--devices", 2).up()
    program, pid = paused(lab, engine, "writes:3 overruns", env={"DEVICE": "uroce1"})
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: stats(engine)["processes"][0]["state"] == "stopped", "the stop")
    seen = stats(engine)
    assert [(device["name"], device["qps"], device["counters"]["tx_payload_bytes"])
            for device in seen["devices"]] == [("uroce0", 0, 0), ("uroce1", 4, 4000)]
    assert [(each["pid"], each["command"], each["qps"]) for each in seen["processes"]] == \
        [(pid, "python3", 4)]
    writer, target, offender, victim = seen["qps"]
    assert [qp["state"] for qp in seen["qps"]] == ["RTS", "RTS", "ERR", "ERR"]
    assert (writer["peer_qp"], writer["pid"], writer["failure"]) == (target["qp"], pid, None)
    assert writer["counters"]["strict_ordering_bytes"] == 3000
    assert target["counters"]["relaxed_ordering_bytes"] == 3000
    assert offender["counters"]["error_completions"] == 1
    assert re.fullmatch(f"QP_ACCESS_ERR: {OVERRUN}", victim["failure"])
    row = rf"^{victim['qp']} +uroce1 +{pid} +RC +ERR +{offender['qp']} .* QP_ACCESS_ERR: "
    assert re.search(row, engine.uroce("stats").stdout, re.M)
    plain = engine.uroce("top", "--interval", "0.05", "--count", 2).stdout
    assert len(re.findall(row, plain, re.M)) == 2 and "\x1b" not in plain

    program.close()
    wait_until(lambda: not stats(engine)["qps"], "the QPs to close")
    assert stats(engine)["devices"][1]["counters"] == seen["devices"][1]["counters"]


@ci
def test_rates_show_while_a_program_spins(lab, engine):
    start(lab, engine, "writes:100000000")
    wait_until(lambda: any(qp["per_second"]["tx_payload_bytes"] > 0 and
                           qp["per_second"]["rx_payload_bytes"] == 0
                           for qp in stats(engine)["qps"]), "a rate")


@ci
def test_counter_files_are_fresh_however_they_are_opened(lab):
    engine = lab.engine().up()
    probe = lab.source("tests/integration/probes/mishaps.py")
    script = f"""
        cd {PORT}/hw_counters; cat rx_write_requests
        /usr/bin/python3 {probe} writes:3 > /dev/null; cat rx_write_requests
        /usr/bin/python3 {probe} overruns > /dev/null; grep -r . {PORT}/*counters"""
    before, after, *rest = engine.run("sh", "-ec", script).stdout.split()
    assert (before, after) == ("0", "3")
    files = {Path(name).name: int(value) for name, value in (line.split(":") for line in rest)}
    assert files["port_xmit_packets"] == files["port_rcv_packets"] == files["sent_pkts"] == 8
    # Ethernet, IPv4, UDP, the BTH and the ICRC take 58 bytes, a RETH 16 and an AETH 4.
    assert files["port_xmit_data"] == files["port_rcv_data"] == 4 * (58 + 16 + 1000 + 58 + 4) // 4
    assert files["req_remote_access_errors"] == files["resp_remote_access_errors"] == 1

    start(lab, engine, "writes").wait()
    outside = Path(f"{engine.status()['folder']}{PORT}/hw_counters/rx_write_requests")
    wait_until(lambda: outside.read_text() == "4\n", "a reader without the shim to catch up")


class Terminal:
    """`uroce top` on a pseudo-terminal."""

    def __init__(self, engine):
        self.master, self.slave = os.openpty()
        self.mode = termios.tcgetattr(self.slave)
        self.output = ""
        self.resize(30, 200)
        host = engine.host
        self.process = subprocess.Popen(
            ["setsid", "--ctty", host.binary, "top", "--name", engine.name, "--interval", "3600"],
            stdin=self.slave, stdout=self.slave, stderr=self.slave, user=host.user,
            env={**host.env, "TERM": "xterm"})
        host.on_close(self.close)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 65536).decode()
        return self.output

    def lines(self):
        """Those of the last picture."""
        return re.sub(r"\x1b\[[?\d;]*\w", "", self.read().split("\x1b[H")[-1]).split("\r\r\n")

    def await_picture(self, rows, footer):
        wait_until(lambda: len(self.lines()) == rows and footer in self.lines()[-1], footer)
        return self.lines()


@pytest.mark.parametrize("key, status",
                         [("q", 0), pytest.param("\x03", -signal.SIGINT, marks=ci)])
def test_top_fits_its_terminal_and_gives_it_back(lab, engine, key, status):
    paused(lab, engine, "idle:40")
    terminal = Terminal(engine)
    assert any("RELAXED" in line for line in terminal.await_picture(30, "QPs 1-"))
    terminal.type("jj")
    terminal.await_picture(30, "QPs 3-")
    terminal.resize(12, 40)
    lines = terminal.await_picture(12, "q quit")
    assert max(map(len, lines)) <= 40 and any("INIT" in line for line in lines)
    terminal.resize(1, 1)
    terminal.await_picture(1, "q")
    terminal.type(key)
    assert terminal.process.wait(60) == status
    assert terminal.read().endswith("\x1b[?25h\x1b[?1049l")
    assert termios.tcgetattr(terminal.slave) == terminal.mode

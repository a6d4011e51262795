"""--socket: the port to a VM or a simulated device."""

import os
import signal
import socket
import stat
import struct

import pytest

from harness import wait_until
from harness.programs import free_port

A, B = "192.0.2.1", "192.0.2.2"
TEXT = 1 << 31

# Joins two frame sockets, as a cable does. With a third argument it also drives the second's clock,
# a thousand times slower than life, and passes frames on after that many microseconds of it.
CABLE = """
import select, socket, struct, sys, time
def messages(end, data):
    data[end] += end.recv(1 << 16) or sys.exit()
    while len(data[end]) >= 4:
        size = 4 + (struct.unpack_from("!I", data[end])[0] & 0x7FFFFFFF)
        if len(data[end]) < size:
            return
        message, data[end] = data[end][:size], data[end][size:]
        yield message
a, b = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
a.connect(sys.argv[1]), b.connect(sys.argv[2])
data, held, start, may_tell = {a: b"", b: b""}, [], time.monotonic(), len(sys.argv) > 3
delay = int(sys.argv[3]) * 1000 if may_tell else 0
while True:
    now = int((time.monotonic() - start) * 1e6)
    if may_tell:
        line, may_tell = b"time %d" % now, False
        b.sendall(struct.pack("!I", 1 << 31 | len(line)) + line)
    for end in select.select([a, b], [], [], 0.01)[0]:
        for message in messages(end, data):
            if message[0] & 0x80:
                may_tell = not time.sleep(0.002)
            elif end is b:
                a.sendall(message)
            else:
                held.append((now + delay, message))
    while held and held[0][0] <= now:
        b.sendall(held.pop(0)[1])
"""


def engine_at(lab, address, *options):
    return lab.engine("--socket", f"{address}.sock", "--ip", f"{address}/24", *options).up()


def link_is(engine, state):
    wait_until(lambda: f"link {state}" in engine.uroce("status").stdout, f"the link to be {state}")


def cabled(lab, *clock):
    a, b = engine_at(lab, A), engine_at(lab, B)
    cable = lab.local.start("/usr/bin/python3", "-c", CABLE, f"{A}.sock", f"{B}.sock", *clock)
    link_is(a, "up"), link_is(b, "up")
    return a, b, cable


def test_stock_programs_talk_across_it_without_rights(lab):
    a, b, _ = cabled(lab)
    a.pair("ib_write_bw -n 200 -F", client=b)
    assert b.counters()["wire_tx_frames"] >= 200 * 64
    assert b.counters()["drop_queue_full"] == 0


def test_no_timer_fires_while_a_slow_simulator_drives_the_clock(lab):
    # Each answer takes 0.3 s, where the ACK timer allows 8 tries of 4 ms.
    a, b, _ = cabled(lab, 300)
    a.pair("ib_write_bw -n 5 -s 64 -F -u 10", client=b)
    assert b.counters()["ack_timeouts"] == 0


def test_timers_run_by_the_simulators_clock(lab):
    # Here they allow 33 us, which is less than an answer takes.
    a, b, _ = cabled(lab, 300)
    server = a.start("ib_write_bw", "-n", 5, "-s", 64, "-F", "-u", 3, "-p", port := free_port())
    server.wait_for_port(port)
    b.run("ib_write_bw", "-n", 5, "-s", 64, "-F", "-u", 3, "-p", port, "127.0.0.1", status=None)
    assert b.counters()["ack_timeouts"] > 0


def test_the_devices_clock_is_the_simulators(lab):
    script = """
import socket, sys, pyverbs.device
simulator = socket.socket(socket.AF_UNIX)
simulator.connect(sys.argv[1])
context = pyverbs.device.Context(name="uroce0")
for time in 1000, 8000:
    simulator.sendall(b"\\x80\\0\\0\\x09time %d" % time)
    while b"until" not in simulator.recv(4096):
        pass
    print(context.query_rt_values_ex()[1])
"""
    output = engine_at(lab, A).run("/usr/bin/python3", "-c", script, f"{A}.sock").stdout
    before, after = map(int, output.split())
    assert after - before == 7000


def send(lab, content):
    script = ("import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]);"
              "s.sendall(bytes.fromhex(sys.argv[2])); s.shutdown(socket.SHUT_WR);"
              "s.makefile('rb').read()")
    lab.local.run("/usr/bin/python3", "-c", script, f"{A}.sock", content.hex(), status=None)


def line(text):
    return struct.pack("!I", TEXT | len(text)) + text


def test_a_bad_peer_takes_the_port_down_with_a_reason_and_may_come_again(lab):
    engine = engine_at(lab, A)
    for content, reason in [
            (struct.pack("<I", 60) + bytes(60), "sent the length 1006632960"),
            (bytes(4), "sent the length 0"),
            (struct.pack("!I", 60) + bytes(10), "in the middle of a message"),
            (line(b"hello\x1b"), "said 'hello\\x1b'"),
            (line(b"time 5") + line(b"time 6"), "before it had `until`"),
            (struct.pack("!I", 9000) + bytes(9000), "hung up. It may connect again")]:
        send(lab, content)
        wait_until(lambda: reason in engine.status().get("note", ""), reason)
        link_is(engine, "down")
    assert engine.counters()["drop_oversize"] == 1


# Connects twice, and says how many of the two are served before and after the first hangs up.
TWO_PEERS = """
import select, socket, sys
peers = [socket.socket(socket.AF_UNIX) for _ in range(2)]
for peer in peers:
    peer.connect(sys.argv[1])
    peer.sendall(b"\\x80\\0\\0\\6time 0")
select.select(peers[:1], [], [], 30)
print(1 + len(select.select(peers[1:], [], [], 0.1)[0]))
peers[0].close()
print(len(select.select(peers[1:], [], [], 30)[0]))
"""


def test_a_second_peer_waits_for_the_first(lab):
    engine_at(lab, A)
    output = lab.local.run("/usr/bin/python3", "-c", TWO_PEERS, f"{A}.sock").stdout
    served, later = map(int, output.split())
    assert served == 1 and later == 1


@pytest.mark.ci
def test_a_peer_that_does_not_read_holds_programs_back(lab):
    a, b, cable = cabled(lab)
    options = ["ib_write_bw", "-c", "UC", "-F", "-D", 60, "-p", port := free_port()]
    a.start(*options).wait_for_port(port)
    b.start(*options, "127.0.0.1")
    wait_until(lambda: b.counters()["wire_tx_frames"] > 1000, "traffic")
    os.kill(cable.pid, signal.SIGSTOP)
    try:
        sent = []
        wait_until(lambda: sent.append(b.counters()["wire_tx_frames"])
                   or sent[-5:] == sent[-1:] * 5, "the writer to stop")
        assert b.counters()["drop_queue_full"] == 0
    finally:
        os.kill(cable.pid, signal.SIGCONT)
    wait_until(lambda: b.counters()["wire_tx_frames"] > sent[-1] + 1000, "more traffic")


def test_a_program_hears_of_a_hang_up(lab):
    a, _, cable = cabled(lab)
    watcher = a.start("stdbuf", "-oL", "ibv_asyncwatch")
    watcher.wait_for_output("async event FD")
    cable.close()
    watcher.wait_for_output("IBV_EVENT_PORT_ERR")
    watcher.wait_for_output("hung up")


def test_several_devices_share_its_link(lab):
    engine = engine_at(lab, A, "--ip", "192.0.2.9/24", "--devices", 2)
    send(lab, line(b"time 5"))
    wait_until(lambda: "hung up" in engine.status().get("note", ""), "the hang-up")
    assert engine.uroce("status").stdout.count("link down") == 2


def test_the_socket_is_its_owners_alone(lab):
    engine, path = engine_at(lab, A), lab.folder / f"{A}.sock"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    taken = lab.engine("--socket", path, "--ip", f"{B}/24").run("true", status=125)
    assert "another program listens there" in taken.stderr
    if os.geteuid() == 0:  # Root passes the file's mode, but is not the engine's user.
        with socket.socket(socket.AF_UNIX) as stranger:
            stranger.settimeout(30)
            stranger.connect(str(path))
            assert stranger.recv(1) == b""
    engine.down()
    assert not path.exists()


def test_a_socket_left_behind_is_replaced_but_no_other_file(lab):
    lab.local.run("/usr/bin/python3", "-c",
                  f"import socket; socket.socket(socket.AF_UNIX).bind('{A}.sock')")
    engine_at(lab, A)
    (lab.folder / "notes").write_text("mine")
    refused = lab.engine("--socket", "notes", "--ip", f"{B}/24").run("true", status=125)
    assert "a file of that name exists" in refused.stderr
    assert (lab.folder / "notes").read_text() == "mine"


@pytest.mark.parametrize("options, cause", [
    (["--socket", "s"], "add --ip"), (["--socket", "s", "--udp"], "give only one"),
    (["--socket", "s" * 120, "--ip", f"{A}/24"], "at most 107 bytes")])
def test_bad_options_name_their_cause(lab, options, cause):
    assert cause in lab.engine(*options).run("true", status=None).stderr

"""What docs/security.md promises: other users and other addresses are kept out."""

import dataclasses
import os
import re
import shutil
from pathlib import Path

import pytest
from scapy.layers.l2 import Ether

from harness import IS_ROOT, wait_until
from harness.wire import PYTHON, RcConnection, forged_write, inject, mac_of

OWNER, STRANGER = 64001, 64002

two_users = pytest.mark.skipif(not IS_ROOT, reason="only root can be two users")
any_owner = pytest.mark.parametrize("uid", [OWNER, 0], ids=["user", "root"])


def as_user(lab, uid):
    return dataclasses.replace(lab.local, user=uid)


# Prints what comes of a request on a socket. An engine answers even one that it can't read.
KNOCK = """
import socket, sys
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
    door.connect("\\0" + sys.argv[1])
    try:
        door.send(bytes(12))
        print("answered" if door.recv(4096) else "closed")
    except ConnectionError:
        print("closed")
"""


@pytest.mark.ci
@two_users
@any_owner
def test_another_user_reaches_no_socket_ring_or_file(lab, uid):
    owner, stranger = as_user(lab, uid), as_user(lab, STRANGER)
    engine = owner.engine("--pcap", "t.pcap").up()
    watcher = engine.start("stdbuf", "-oL", "ibv_asyncwatch")
    watcher.wait_for_output("async event FD")
    status = engine.status()

    knock = [PYTHON, "-S", "-c", KNOCK, f"uroce/{uid}/{engine.name}"]
    assert owner.run(*knock).stdout == "answered\n"
    assert stranger.run(*knock).stdout == "closed\n"
    stranger.uroce("status", "--name", engine.name, status=1)

    # A ring is a file with no name, so only /proc leads to it.
    held = [path for pid in (status["pid"], *watcher.children())
            for path in Path(f"/proc/{pid}/fd").iterdir() if "memfd:" in os.path.realpath(path)]
    paths = ["t.pcap", status["folder"], f"{status['folder']}/sys", f"/proc/{status['pid']}/mem",
             *map(str, held)]
    opened = 'for path; do true < "$path" && echo "$path"; done; true'
    assert held and owner.run("sh", "-c", opened, "sh", *paths).stdout.split() == paths
    assert stranger.run("sh", "-c", opened, "sh", *paths).stdout == ""


@pytest.mark.ci
@two_users
def test_a_place_that_another_user_can_change_is_passed_over(lab):
    uid = 0  # No mode keeps root out, so nothing but the check can.
    for name, user, mode in [("theirs", STRANGER, 0o1777), ("theirs/inner", uid, 0o700),
                             ("open", uid, 0o777), ("open/inner", uid, 0o700),
                             ("group", uid, 0o770), ("sound", uid, 0o755)]:
        (lab.folder / name).mkdir()
        (lab.folder / name).chmod(mode)
        os.chown(lab.folder / name, user, user)
    as_user(lab, STRANGER).run("sh", "-c", "ln -s theirs to_theirs && ln -s sound to_sound")

    def place_given(name):
        result = as_user(lab, uid).engine().run("printenv", "UROCE_ROOT",
                                                env={"XDG_RUNTIME_DIR": f"{lab.folder}/{name}"})
        return Path(result.stdout.strip()).parent

    for name in "theirs", "theirs/inner", "open", "open/inner", "group", "to_theirs":
        assert place_given(name) == lab.folder, name
    # The link itself is the stranger's to change, so it stays out of the path.
    assert place_given("sound") == place_given("to_sound") == lab.folder / "sound"


@pytest.mark.ci
@two_users
@any_owner
def test_planted_runtime_folders_are_neither_used_nor_followed(lab, uid):
    owner = as_user(lab, uid)
    owner.run("sh", "-c", "mkdir mine && touch mine/kept")
    as_user(lab, STRANGER).run("sh", "-c", "mkdir -m 777 uroce-runtime.folder && "
                                           "ln -s mine uroce-runtime.a_link")
    planted = set(lab.folder.rglob("*"))
    result = owner.engine().run("sh", "-c", 'stat -c "%F %u %a" "$UROCE_ROOT"')
    assert result.stdout == f"directory {uid} 700\n"
    assert set(lab.folder.rglob("*")) == planted


@pytest.mark.ci
@two_users
@any_owner
@pytest.mark.parametrize("option", ["--pcap", "--log"])
def test_a_planted_output_is_refused(lab, uid, option):
    owner = as_user(lab, uid)
    owner.run("sh", "-c", "echo precious > mine && ln -s file my_link")
    as_user(lab, STRANGER).run("sh", "-c", "install -m 666 /dev/null file && ln -s mine link && "
                                           "ln -s unmade loose_link")
    for name in "file", "link", "loose_link", "my_link":
        result = owner.engine(option, name).run("echo", "ran", status=125)
        assert f"another user has put '{name}'" in result.stderr and result.stdout == ""
    assert (lab.folder / "mine").read_text() == "precious\n"
    assert (lab.folder / "file").read_text() == "" and not (lab.folder / "unmade").exists()


def test_a_capture_that_replaces_a_readable_file_is_private(lab):
    lab.local.run("install", "-m", "666", "/dev/null", "t.pcap")
    lab.engine("--pcap", "t.pcap").run("true")
    assert (lab.folder / "t.pcap").stat().st_mode & 0o777 == 0o600


@pytest.mark.ci
def test_a_preloaded_path_in_the_runtime_folder_cannot_be_foreseen(lab):
    """A shell keeps it after `down`, when anyone may make a folder of that name."""
    for part in "bin", "lib":
        shutil.copytree(lab.local.binary.parents[1] / part, lab.folder / "my tools" / part,
                        symlinks=True)
    host = dataclasses.replace(lab.local, binary=lab.folder / "my tools/bin/uroce")
    first, second = host.engine().up(), host.engine().up()
    links = [re.search(r"LD_PRELOAD=.*/(lib-\w+)/", engine.uroce("env").stdout)[1]
             for engine in (first, first, second)]
    assert links[0] == links[1] != links[2]


@pytest.mark.ci
def test_keys_differ_from_run_to_run_whatever_the_seed(lab):
    engine = lab.engine("--seed", 1).up()
    show = ("from pyverbs import device, mr, pd\n"
            "print(mr.MR(pd.PD(device.Context(name='uroce0')), 8, 1).rkey)")
    assert int(engine.run(PYTHON, "-c", show).stdout) != int(engine.run(PYTHON, "-c", show).stdout)


@pytest.mark.ci
@pytest.mark.parametrize("port", ["--iface", "--udp"])
def test_a_write_from_another_address_is_dropped(lab, port):
    link = lab.link()
    engine = (link.a.engine() if port == "--iface" else link.a.host.engine("--udp")).up()
    connection = RcConnection(lab)
    connection.start_target(engine, link.b.ipv4, "--gid", engine.gid_index(link.a.ipv4))
    target = connection.play_writer(qp=77)
    ethernet = Ether(src=mac_of(link.b), dst=mac_of(link.a))
    # They differ in their source and size alone, and the second shows that the first was sound.
    inject(lab, link.b, forged_write(ethernet, link, target, 64, ip={"src": "10.77.1.99"}),
           forged_write(ethernet, link, target, 4))
    wait_until(lambda: engine.counters()["rx_payload_bytes"], "the peer's write")
    result = connection.stop_target()
    assert result.stdout == "4\n" and "takes only packets from" in result.stderr
    assert engine.counters()["drop_wrong_address"] == 1

"""The preload library, as programs other than libibverbs meet it."""

import json

import pytest

PRELUDE = """
import ctypes, errno, fcntl, os, resource, socket, stat, struct

def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]

def new_channel(device):
    answer = ctypes.c_int(-1)
    os.write(device, struct.pack("IHHQ", 17, 4, 1, ctypes.addressof(answer)))
    return answer.value

device = os.open("/dev/infiniband/uverbs0", os.O_RDWR)
"""


def python(engine, code):
    return engine.run("python3", "-c", PRELUDE + code).stdout.split()


@pytest.mark.parametrize("command, expected", [
    ("ls /sys/class/infiniband", "uroce0"),
    ("echo /sys/class/infiniband_verbs/u*", "/sys/class/infiniband_verbs/uverbs0"),
    ("cat /sys//class/misc/rdma_cm/abi_version", "4"),
    ("sed -n p /sys/class/infiniband/uroce0/ports/1/link_layer", "Ethernet"),
    ("cd /sys/class/infiniband/uroce0/ports/1 && cat rate", "100 Gb/sec (4X EDR)"),
    ("basename $(readlink /sys/class/infiniband/uroce0/device/driver)", "uroce"),
    ("readlink -e /sys/class/infiniband/uroce0/device", "/sys/devices/uroce0/adapter"),
    ("realpath -e /sys/class/infiniband/uroce0/device/driver", "/sys/module/uroce"),
    ("stat -L -c %F /dev/infiniband/uverbs0", "character special file"),
    ("test -w /dev/infiniband/rdma_cm && ls -l /dev/infiniband | wc -l", "3"),
    ("find /sys/class/infiniband -name pkeys", "/sys/class/infiniband/uroce0/ports/1/pkeys"),
    ("echo /sys/class/infini* /dev/infini* /sys/class/misc/rdma*", "/sys/class/infiniband "
     "/sys/class/infiniband_verbs /dev/infiniband /sys/class/misc/rdma_cm"),
    ("cd /sys/class && cat ./infiniband/uroce0/node_type", "1: CA"),
    ("find /sys/class $SYSFS_PATH -name pkeys | wc -l", "2"),
    ("test -e /dev/infiniband/uverbs9 || echo absent", "absent"),
    ("umask 027; : > made; stat -c %a made", "640"),
])
def test_ordinary_tools_see_the_tree(engine, command, expected):
    assert engine.run("sh", "-c", command).output == expected + "\n"


def test_it_needs_only_libc(lab):
    headers = lab.local.run("readelf", "-d", lab.built("lib/uroce") / "liburoce-shim.so").stdout
    needed = [line.split()[-1] for line in headers.splitlines() if "NEEDED" in line]
    assert needed == ["[libc.so.6]"]


@pytest.mark.parametrize("library", ["liburoce.so", "liburoce-cm.so"])
def test_what_it_loads_cannot_meet_an_applications_abseil_or_libstdcxx(lab, library):
    tables = lab.local.run("readelf", "-dsW", lab.built("lib/uroce") / library).stdout
    needed = [line for line in tables.splitlines() if "NEEDED" in line]
    assert needed and not [line for line in needed if "libstdc++" in line]
    assert "5uroce" in tables and "absl" not in tables


def test_no_other_library_can_catch_its_calls_of_its_own_functions(lab):
    shim = lab.built("lib/uroce") / "liburoce-shim.so"
    rows = [line.split() for line in lab.local.run("readelf", "-rW", shim).stdout.splitlines()]
    addresses = [int(row[3], 16) for row in rows if len(row) > 4 and row[2].endswith("JUMP_SLOT")]
    assert addresses and not any(addresses)


def test_a_device_follows_dup_to_any_number(engine):
    assert python(engine, """
highest = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0], 100_000) - 1
channel = new_channel(os.dup2(device, highest))
os.write(channel, b"event")
print(os.read(channel, 99).decode())""") == ["event"]


def test_a_closed_devices_number_is_an_ordinary_file_again(engine):
    assert python(engine, """
print(error_of(os.write, device, b"x"))
ctypes.CDLL(None).close_range(device, device, 0)
print(os.open("/dev/null", os.O_WRONLY) == device, error_of(os.write, device, b"x"))
""") == ["EINVAL", "True", "None"]


def test_bad_commands_get_the_kernels_errors(engine):
    assert python(engine, """
for command, words, room, answer in [(3, 4, 1, 8), (17, 5, 1, 8), (17, 4, 0, 8), (17, 4, 1, 0)]:
    print(error_of(os.write, device, struct.pack("IHHQ", command, words, room, answer)))
""") == ["ENOTSUP", "EINVAL", "ENOSPC", "EFAULT"]


def walk(lab, engine, folder):
    script = f'exec python3 "$0" {folder} "$UROCE_ROOT"'
    return json.loads(engine.run("sh", "-c", script,
                                 lab.source("tests/integration/probes/walkers.py")).stdout)


@pytest.mark.parametrize("folder, entry", [
    ("/sys/class/infiniband", "uroce0"), ("/sys/class", "infiniband_verbs"),
    pytest.param("/sys/class/misc", "rdma_cm", marks=pytest.mark.ci)])
def test_each_way_to_list_a_folder_finds_the_same(lab, engine, folder, entry):
    names = walk(lab, engine, folder)["names"]
    assert names["opendir"].count(entry) == 1
    assert {call: sorted(found) for call, found in names.items()} == \
        dict.fromkeys(names, sorted(names["opendir"]))


def test_a_walk_is_what_libc_makes_of_the_real_folder(lab, engine):
    real = walk(lab, engine, "$SYSFS_PATH/class/infiniband")["walks"]
    assert len(real["fts"]) > 100
    assert walk(lab, engine, "/sys/class/infiniband")["walks"] == real


@pytest.mark.ci
def test_the_machines_own_rdma_folders_are_not_listed(lab):
    script = ("mount -t tmpfs none /sys/class; mkdir /sys/class/net /sys/class/infiniband "
              '/sys/class/infiniband_mad; exec uroce run "$@" -- ls /sys/class')
    host = lab.namespace()
    listing = host.run("unshare", "--mount", "sh", "-ec", script, "sh", *host.engine().options)
    assert listing.stdout.split() == ["infiniband", "infiniband_verbs", "net"]


def test_without_its_engine_only_rdmas_netlink_is_missing(engine):
    assert python(engine, """
os.environ["UROCE_ROOT"] += "/gone"
for protocol in [20, socket.NETLINK_ROUTE]:
    print(error_of(socket.socket, socket.AF_NETLINK, socket.SOCK_RAW, protocol))
print("infiniband" in os.listdir("/dev"))
""") == ["EPROTONOSUPPORT", "None", "False"]


def test_a_path_too_long_for_the_tree_is_refused(engine):
    assert python(engine, """
print(error_of(os.stat, "/dev/infiniband" + "/." * 2038))""") == ["ENAMETOOLONG"]

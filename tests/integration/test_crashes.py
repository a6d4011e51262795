"""Deaths, closed descriptors, full disks and other versions, one case at a time."""

import os
import re
import signal

import pytest

from harness import finish_pair, free_port, pair_commands

ci = pytest.mark.ci


def run_tests(lab, engine, selection, env={}, status=0):
    """Each gets a process, since librdmacm keeps its context, which is dead in a forked child."""
    program = lab.built("tests/crashes/crash_tests")
    listing = lab.local.run(program, f"--gtest_filter={selection}", "--gtest_list_tests").stdout
    names = [suite + name for suite, tests in re.findall(r"^(\S+\.)\n((?:  .*\n)+)", listing, re.M)
             for name in re.findall(r"^  (\S+)", tests, re.M)]
    script = 'for name; do "$0" --gtest_filter="$name" --gtest_brief=1 || exit; done'
    result = engine.run("sh", "-c", script, program, *names, env=env, status=status)
    assert result.stdout.count("PASSED  ] 1 test") == len(names) > 0, result
    return result


@ci
@pytest.mark.parametrize("selection, options", [("-*Engine.*", []),
                                                ("LostPeer.*", ["--via-engine"])])
def test_a_program_and_its_peers(lab, selection, options):
    run_tests(lab, lab.engine(*options), selection)


@pytest.mark.parametrize("case", ["EndsEveryWait",
                                  "HoldsUpNoPostOrPollWhileAVerbWaitsForIt",
                                  pytest.param("FlushesWorkPostedBeforeAndAfter", marks=ci),
                                  pytest.param("LeavesAnEventLoopNothingToSpinOn", marks=ci),
                                  pytest.param("EndsAVerbThatWaitsForIt", marks=ci)])
def test_a_killed_engine(lab, case):
    engine = lab.engine().up()
    result = run_tests(lab, engine, f"KilledEngine.{case}",
                       {"ENGINE_TO_KILL": engine.status()["pid"]}, status=125)
    assert "DEVICE_FATAL: the engine has gone" in result.stderr
    assert list(lab.folder.glob("uroce-runtime.*")) == []


@pytest.mark.parametrize("case", ["WithNoDescriptorLeft", "Stopped"])
def test_a_strained_engine(lab, case):
    engine = lab.engine().up()
    pid = engine.status()["pid"]
    # `uroce down` cannot reach an engine that has no descriptor, or is stopped.
    lab.callback(os.kill, int(pid), signal.SIGKILL)
    run_tests(lab, engine, f"StrainedEngine.{case}*", {"ENGINE_TO_KILL": pid})


@ci
def test_a_run_whose_standard_streams_are_closed(lab):
    # Announcing the faults writes to standard error, and so does the program.
    script = 'uroce run "$@" -- sh -c "ibv_devinfo > seen" <&- >&- 2>&-'
    lab.local.run("sh", "-c", script, "sh", *lab.engine("--fault", "loss=1%").options)
    assert "PORT_ACTIVE" in (lab.folder / "seen").read_text()
    assert list(lab.folder.glob("uroce-runtime.*")) == []


FORMATS = {"pcap": [], "pcapng": ["--fault", "delay=1us"]}


def assert_readable(lab, capture):
    """Both readers fail or warn if the last frame is cut off."""
    frames = lab.local.run("tshark", "-r", capture, "-T", "fields", "-e", "infiniband.bth.psn")
    assert len(frames.stdout.split()) > 10
    assert "cut off" not in lab.local.uroce("check", capture).output


@ci
@pytest.mark.parametrize("form", FORMATS)
def test_the_capture_of_a_killed_engine_ends_at_a_whole_frame(lab, form):
    engine, port = lab.engine("--pcap", "t.pcap", *FORMATS[form]), free_port()
    holder = engine.start("sh", "-c", "echo ready; until test -e go; do sleep 0.01; done")
    holder.wait_for_output("ready")
    server, client = pair_commands("ibv_rc_pingpong -g 1 -n 20", port, "127.0.0.1")
    listening = engine.start(*server)
    listening.wait_for_port(port)
    finish_pair(listening, engine.start(*client))
    os.kill(int(engine.status()["pid"]), signal.SIGKILL)
    # As a kill in the middle of a write leaves it.
    capture = lab.folder / "t.pcap"
    size = capture.stat().st_size
    os.truncate(capture, size - 10)
    (lab.folder / "go").touch()
    assert "t.pcap is incomplete: the engine died" in holder.wait(125).stderr
    assert size - 1300 < capture.stat().st_size < size - 10
    assert_readable(lab, capture)


def run_with_mounts(lab, mounts, script, engine):
    """Runs a script, whose arguments are the engine's options, with mounts that only it sees."""
    prelude = f"""
        small() {{ mkdir -p "$1" && mount -t tmpfs -o "size=$2" none "$1"; }}
        read_only() {{ mount --bind "$1" "$1" && mount -o remount,bind,ro "$1"; }}
        {{ {mounts}; }} || exit 99
        """
    return lab.namespace().run("unshare", "--mount", "sh", "-c", prelude + script, "sh",
                               *engine.options, status=None)


def data_check(lab):
    checker = lab.built("bin/uroce-data-checker")
    return f"""uroce run "$@" -- sh -c '{checker} & {checker} --count 100 127.0.0.1 && wait $!'"""


@ci
@pytest.mark.parametrize("form", FORMATS)
def test_a_disk_that_fills_spoils_neither_the_data_nor_the_capture(lab, form):
    engine = lab.engine("--pcap", "disk/t.pcap", *FORMATS[form])
    script = f"{data_check(lab)}; status=$?; install -m 644 disk/t.pcap .; exit $status"
    result = run_with_mounts(lab, "small disk 600k", script, engine)
    assert result.status == 125 and result.stdout.count("every byte is right") == 2, result
    assert "is incomplete" in result.stderr and "No space left" in result.stderr
    assert_readable(lab, "t.pcap")


@ci
def test_a_capture_on_a_disk_that_is_full_already_is_refused(lab):
    result = run_with_mounts(lab, "small disk 4k && echo > disk/filler",
                             'uroce run "$@" -- echo ran', lab.engine("--pcap", "disk/t.pcap"))
    assert (result.status, result.stdout) == (125, ""), result
    assert "disk/t.pcap" in result.stderr and "No space left" in result.stderr


NO_TMP = "read_only /tmp && unset TMPDIR"


@ci
@pytest.mark.parametrize("mounts", [
    "small /dev/shm 4k",
    "small home 4k && read_only home && export HOME=$PWD/home XDG_RUNTIME_DIR=$PWD/home",
    "unset HOME && export XDG_RUNTIME_DIR=/none",
    "small run 64k && export XDG_RUNTIME_DIR=$PWD/run",
    f"small /dev/shm 2m && {NO_TMP}",
])
def test_data_moves_in_a_cramped_place(lab, mounts):
    script = f"{data_check(lab)} && find . -name 'uroce-runtime.*'"
    result = run_with_mounts(lab, mounts, script, lab.engine())
    assert result.status == 0 and result.stdout.count("every byte is right") == 2, result
    assert "uroce-runtime" not in result.stdout


@ci
@pytest.mark.parametrize("hosts, fits", [(2, True), (32, False)])
def test_a_cluster_goes_where_there_is_room_for_all_its_hosts(lab, hosts, fits):
    mounts = "small run 24m && chmod 700 run && export XDG_RUNTIME_DIR=$PWD/run"
    result = run_with_mounts(lab, mounts, 'uroce run "$@" -- ls run',
                             lab.engine("--hosts", hosts))
    assert result.status == 0 and ("uroce-runtime" in result.stdout) == fits, result


@ci
@pytest.mark.parametrize("shm, cause", [
    ("4k && read_only /dev/shm", "set TMPDIR to a writable folder"),
    ("64k", "No space left on device: set TMPDIR"),
])
def test_with_no_room_anywhere_a_run_is_refused(lab, shm, cause):
    script = 'uroce run "$@" -- echo ran; status=$?; ls /dev/shm; exit $status'
    result = run_with_mounts(lab, f"small /dev/shm {shm} && {NO_TMP}", script, lab.engine())
    assert (result.status, result.stdout) == (125, ""), result
    assert cause in result.stderr


@pytest.fixture(scope="module")
def other_version(module_lab):
    """The command of an installation that was built from other sources."""
    prefix = module_lab.folder / "other"
    module_lab.local.run("mkdir", "-m", "777", prefix)
    original = module_lab.local.binary.parents[1]
    module_lab.local.run("cp", "-a", original / "lib", prefix)
    module_lab.local.run("install", "-D", module_lab.local.binary, prefix / "bin/uroce")
    for part in "bin/uroce", *(f"lib/uroce/{name}" for name in
                               ("uroce-engine", "liburoce.so", "liburoce-cm.so")):
        content, count = re.subn(rb"(uroce-sources-).", rb"\1x", (prefix / part).read_bytes())
        assert count == 1
        (prefix / part).write_bytes(content)
    return prefix / "bin/uroce"


@ci
def test_a_client_of_another_version_is_refused_and_harms_nobody(lab, other_version):
    engine = lab.engine().up()
    refused = lab.local.run(other_version, "run", *engine.options, "--", "echo", "ran", status=125)
    assert "another version" in refused.stderr and refused.stdout == ""

    script = 'eval "$("$0" env --name "$1")" && shift && exec "$@"'
    for program in ["ibv_devinfo"], ["rping", "-s", "-a", "127.0.0.1"]:
        result = lab.local.run("sh", "-c", script, other_version, engine.name, *program,
                               status=None)
        assert result.status != 0 and "another version" in result.stderr, result
    engine.pair("ibv_rc_pingpong -g 1 -n 10")

    lab.local.run(other_version, "down", "--name", engine.name)
    result = lab.local.run(other_version, "run", *engine.options, "--", "ibv_devinfo")
    assert "PORT_ACTIVE" in result.stdout


@ci
def test_sixteen_jobs_use_one_port_at_once_and_each_sees_only_its_own_traffic(lab):
    engines = [lab.engine("--pcap", f"{job}.pcap") for job in range(16)]
    rping = ["rping", "-a", "127.0.0.1", "-p", 7174, "-V", "-v"]
    servers = [engine.start(*rping, "-s", "-C", job + 1) for job, engine in enumerate(engines)]
    for engine, server in zip(engines, servers):
        server.wait_until(lambda: ":7174" in engine.uroce("status", status=None).stdout,
                          "its listener")
    clients = [engine.start(*rping, "-c", "-C", job + 1) for job, engine in enumerate(engines)]
    for job, pair in enumerate(zip(servers, clients)):
        for end in finish_pair(*pair, status=None):
            assert end.stdout.count("ping data") == job + 1, end
            # As it ends, rping may close its channel before its other thread is back in this call.
            assert end.status == 0 or "rdma_get_cm_event: Bad file" in end.stderr, end
        texts = set(re.findall(rb"rdma-ping-(\d+):", (lab.folder / f"{job}.pcap").read_bytes()))
        assert sorted(map(int, texts)) == list(range(job + 1))
    assert list(lab.folder.glob("uroce-runtime.*")) == []

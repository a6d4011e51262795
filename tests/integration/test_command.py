"""What `uroce` does with its command, and with bad input."""

import json
import os
import re
import shutil
import signal

import pytest

from harness import IS_ROOT, wait_until


def assert_refused(result, *phrases, status=125):
    assert (result.status, result.stdout) == (status, ""), result
    assert result.stderr.startswith("uroce: ") and result.stderr.count("\n") == 1, result
    for phrase in phrases:
        assert phrase in result.stderr, result


def test_version_and_help(lab):
    assert re.fullmatch(r"uroce \d+\.\d+\.\d+\n", lab.local.uroce("--version").stdout)
    assert "doctor" in lab.local.uroce("--help").stdout
    assert "--fault SPEC" in lab.local.uroce("run", "--help").stdout


def test_passes_arguments_stdio_and_status(engine):
    words = ["[a,b]", "", "--name", "--", "two words", "$HOME", "-h"]
    script = 'printf "<%s>" "$@"; echo warning >&2; exit 42'
    result = engine.run("sh", "-c", script, "sh", *words, status=42)
    assert result.stdout == "".join(f"<{word}>" for word in words)
    assert result.stderr == "warning\n"
    assert engine.run("sh", "-c", "echo piped | uroce run -- cat").stdout == "piped\n"


def test_closed_stdio_stays_closed(lab):
    inner = "test ! -e /proc/self/fd/0 && test ! -e /proc/self/fd/2 && echo closed"
    script = 'uroce run --name "$0" --fault loss=1% -- sh -c "$1" <&- 2>&-'
    assert lab.local.run("sh", "-c", script, lab.engine().name, inner).stdout == "closed\n"


def test_a_command_that_cannot_run_exits_as_with_env(engine):
    assert_refused(engine.run("no-such-program", status=None), "no-such-program", status=127)
    (engine.host.folder / "notes.txt").touch()
    assert_refused(engine.run("./notes.txt", status=None), "Permission denied", status=126)


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_command(engine, name):
    run = engine.start("sh", "-c", f"trap 'exit 7' {name}; echo ready; sleep 60 & wait")
    run.wait_for_output("ready")
    run.send_signal(signal.Signals["SIG" + name])
    run.wait(status=7)


def test_dies_by_the_signal_that_ended_the_command(engine):
    engine.run("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)


def test_the_command_inherits_ignored_and_blocked_signals(engine):
    wrapper = ["env", "--ignore-signal=CHLD,HUP", "--block-signal=USR2"]
    show = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
    under_uroce = engine.host.run(*wrapper, "uroce", "run", *engine.options, "--", *show)
    assert under_uroce.stdout == engine.host.run(*wrapper, *show).stdout


def test_stopping_and_continuing_reach_the_command(engine):
    # The kernel doesn't stop an orphaned process group, so the run gets a shell with job control.
    script = 'set -m; uroce run "$@" -- sh -c \'echo $PPID $$; exec sleep 60\' & exec sleep 60'
    shell = engine.host.start("bash", "-c", script, "bash", *engine.options)
    shell.wait_for_output("\n")
    run, command = map(int, shell.so_far().stdout.split())

    def stopped():
        return [") T " in open(f"/proc/{pid}/stat").read() for pid in (run, command)]

    try:
        os.kill(run, signal.SIGTSTP)
        wait_until(lambda: all(stopped()), "both to stop")
        os.kill(run, signal.SIGCONT)
        wait_until(lambda: not any(stopped()), "both to continue")
    finally:
        os.kill(run, signal.SIGKILL)


def test_the_environment_adds_to_the_users_and_nests(engine):
    own = {"LD_PRELOAD": "libm.so.6", "ASAN_OPTIONS": "detect_leaks=0"}
    show = ["printenv", "LD_PRELOAD", "ASAN_OPTIONS", "UROCE_NAME", "SYSFS_PATH"]
    expected = [f"libm.so.6:{engine.host.binary.parents[1]}/lib/uroce/liburoce-shim.so",
                "detect_leaks=0:verify_asan_link_order=0", engine.name,
                engine.status()["folder"] + "/sys"]
    assert engine.run(*show, env=own).stdout.splitlines() == expected
    assert engine.run("uroce", "run", "--", *show, env=own).stdout.splitlines() == expected


def test_env_keeps_a_strange_name_as_text(lab):
    name = f"it's $(echo {os.getpid()}) `x`; a/b"
    lab.local.engine(name=name).up()
    script = 'eval "$(uroce env --name "$0")" && printenv UROCE_NAME && ls /sys/class/infiniband'
    assert lab.local.run("sh", "-c", script, name).stdout == f"{name}\nuroce0\n"


def test_stats_shows_the_same_counters_in_both_forms(engine):
    document = json.loads(engine.uroce("stats", "--json").stdout)
    rows = dict(line.split() for line in engine.uroce("stats").stdout.splitlines())
    assert document["name"] == engine.name
    assert "tx_packets" in rows
    assert document["counters"] == {name: int(value) for name, value in rows.items()}


@pytest.mark.parametrize("subcommand", ["env", "status", "stats"])
def test_queries_say_that_no_engine_runs(lab, subcommand):
    engine = lab.engine()
    result = engine.uroce(subcommand, status=None)
    assert_refused(result, f"uroce up --name {engine.name}", status=1)


@pytest.mark.parametrize("arguments, phrase", [
    ("", "a subcommand is needed"),
    ("frobnicate", "unknown subcommand 'frobnicate'"),
    ("--frob", "unknown option '--frob'"),
    ("run", "after `--`"),
    ("run --", "after `--`"),
    ("run ibv_devinfo", "after `--`"),
    ("run stray -- true", "unexpected argument 'stray'"),
    ("up -- true", "unexpected argument 'true'"),
    ("down --mtu 1500", "unknown option '--mtu'"),
])
def test_bad_usage(lab, arguments, phrase):
    assert_refused(lab.local.uroce(*arguments.split(), status=None), phrase, "--help")


@pytest.mark.parametrize("options, phrase", [
    (["--frob", "1"], "unknown option '--frob'"),
    (["--mtu"], "--mtu"),
    (["--mtu", "1500", "--mtu", "9000"], "--mtu"),
    (["--mtu", "jumbo"], "--mtu: 'jumbo' is not a whole number from 352 to 65535"),
    (["--mtu", "351"], "from 352 to 65535"),
    (["--mtu", "65536"], "from 352 to 65535"),
    (["--mtu=-1"], "from 352 to 65535"),
    (["--devices", "0"], "from 1 to 16"),
    (["--devices", "17"], "from 1 to 16"),
    (["--devices", "3", "--iface", "a", "--iface", "b"], "a multiple of 2"),
    (["--iface", "a", "--iface", "a"], "given twice"),
    (["--seed", str(2**64)], "--seed: '18446744073709551616' is not a whole number"),
    (["--fault", "gremlins=1"], "unknown fault 'gremlins'"),
    (["--fault", "loss=5"], "as in loss=5%"),
    (["--fault", "loss=nan"], "not a probability"),
    (["--fault", "loss=1%\r"], r"loss=1%\x0d"),
    (["--fault", "loss=1%", "--fault", "loss=2%"], "twice"),
    (["--iface", ""], "--iface: the value is empty"),
    (["--iface", "nosuch0"], "nosuch0"),
    (["--iface", "x" * 16], "`ip link` lists them"),
    (["--iface", "lo", "--udp"], "give only one"),
    (["--udp=false"], "udp"),
    (["--dpdk", "net_null0"], "add --ip ADDR/LEN"),
    (["--dpdk", "x" * 4096], "over 4095 bytes"),
    (["--ip", "10.0.0.1/24"], "go with --dpdk"),
    (["--ip", "10.0.0.1"], "as in 10.0.0.1/24"),
    (["--ip", "10.0.0.1/33"], "at most 32"),
    (["--ip", "224.0.0.1/24"], "not a unicast"),
    (["--ip", "10.0.0.1/24"] * 33, "at most 32 values"),
    (["--gateway", "router"], "--gateway: 'router' is not"),
    (["--pcap", "missing/t.pcap"], "No such file or directory"),
    (["--pcap", "."], "name a file"),
    (["--config", "missing.toml"], "cannot read 'missing.toml'"),
    (["--config", "."], "Is a directory"),
    (["--config", "/dev/zero"], "at most 16384 bytes"),
], ids=lambda value: " ".join(value)[:40] if isinstance(value, list) else "")
def test_bad_options(lab, options, phrase):
    assert_refused(lab.engine(*options).run("echo", "ran", status=None), phrase)
    assert list(lab.folder.iterdir()) == []


@pytest.mark.parametrize("name", ["n" * 65, "line\nbreak"])
def test_bad_names(lab, name):
    assert_refused(lab.local.uroce("up", "--name", name, status=None), "--name", "64 bytes")
    inherited = lab.local.run("uroce", "up", env={"UROCE_NAME": name}, status=None)
    assert_refused(inherited, "UROCE_NAME")


def test_a_static_program_is_refused_unless_started_through_env(engine):
    if "INTERP" in engine.host.run("readelf", "-l", "/sbin/ldconfig").stdout:
        pytest.skip("this system's ldconfig is not static")
    assert_refused(engine.run("ldconfig", "--version", status=None), "statically linked", "env")
    engine.run("env", "ldconfig", "--version")


@pytest.mark.skipif(not IS_ROOT, reason="only root can make a program for another user")
@pytest.mark.parametrize("mode, phrase", [(0o4755, "is setuid"), (0o2755, "is setgid")])
def test_a_privileged_program_is_refused(lab, engine, mode, phrase):
    if os.statvfs(lab.folder).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    program = shutil.copy("/bin/true", lab.folder)
    os.chmod(program, mode)
    assert_refused(engine.run(program, status=None), phrase, "sudo uroce run")


def test_a_binary_without_its_libraries_says_so(lab):
    (lab.folder / "bin").mkdir()
    lone = shutil.copy(lab.local.binary, lab.folder / "bin")
    result = lab.local.run(lone, "run", *lab.engine().options, "--", "true", status=None)
    assert_refused(result, "uroce-engine", "keep bin/ and lib/ together")


CONFIG = """# A comment.
mtu = 1500
devices = 2
fault = ["loss=1%"]
seed = 7
pcap = "t.pcap"
via-engine = false
real_timeouts = true
"""


def test_config_as_windows_saves_it_and_overridden(lab):
    folder = lab.folder / "conf"
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "u.toml").write_text(CONFIG, encoding="utf-8-sig", newline="\r\n")
    engine = lab.engine("--config", "conf/u.toml", "--fault", "loss=2%").up()
    assert engine.status()["options"] == (
        f"--mtu 1500 --devices 2 --fault loss=2% --seed 7 --pcap {folder}/t.pcap --real-timeouts")


@pytest.mark.parametrize("text, message", [
    (b"udp = true\nmut = 1500\n", "u.toml:2: mut: unknown key"),
    (b"\n[engine]\nmtu = 1500\n", "u.toml:2: engine: unknown key"),
    (b"\r\n\r\nmtu = 100\r\n", "u.toml:3: mtu: '100' is not a whole number from 352"),
    (b"mtu = 1.5\n", "u.toml:1: mtu: give a whole number"),
    (b"udp = 'yes'\n", "u.toml:1: udp: give true or false"),
    (b"dpdk = ['a', 'b']\n", "u.toml:1: dpdk: give DEVARGS as a string"),
    (b"fault = [\n'loss=1%',\n'frost=2',\n]\n", "u.toml:3: fault: 'frost=2', column 1: unknown"),
    (b"via-engine = true\nvia_engine = false\n", "u.toml:2: via_engine: it is given twice"),
    (b"mtu = 1500\niface = eth0\n", "u.toml:2: `iface = eth0` is not TOML"),
    (b"mtu = 1500\nmtu = 9000\n", "u.toml:2: `mtu = 9000` is not TOML"),
    (b'name = "a\\u0000b"\n', "u.toml:1: name: the value holds a NUL"),
    (b"udp = true\nhosts = 2\n", "u.toml: a cluster has a network of its own"),
    ("mtu = 1500\n".encode("utf-16"), "save it as UTF-8"),
    (b"a" + b".a" * 8000 + b" = 1\n", "u.toml:1: a line has over 256 dots"),
], ids=lambda value: value if isinstance(value, str) else "")
def test_bad_config(lab, text, message):
    (lab.folder / "u.toml").write_bytes(text)
    assert_refused(lab.engine("--config", "u.toml").run("true", status=None), message)


# Types Ctrl-C at a terminal, and prints all that its command then writes there.
TYPIST = """
import contextlib, os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[1], sys.argv[1:])
os.read(terminal, 100)
os.write(terminal, b"\\x03")
with contextlib.suppress(OSError):
    while text := os.read(terminal, 100):
        sys.stdout.write(text.decode())
"""

COUNTER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
os.write(1, b"ready")
senders = [signal.sigwaitinfo([signal.SIGINT]).si_pid]
while repeat := signal.sigtimedwait([signal.SIGINT], 0.2):
    senders.append(repeat.si_pid)
print("senders", senders)
"""


def test_ctrl_c_reaches_the_command_once_and_from_the_terminal(engine):
    run = ["uroce", "run", *engine.options, "--", "python3", "-c", COUNTER]
    assert "senders [0]" in engine.host.run("python3", "-c", TYPIST, *run).stdout

"""The pytest plugin, as a user's tests meet it."""

import re
from xml.etree import ElementTree

import pytest

TESTS = """
import ctypes, os, signal, subprocess
import pytest

@pytest.fixture(scope="module")
def shared():
    yield
    open("torn-down", "a").write("x")

def devices():
    count = ctypes.c_int()
    ctypes.CDLL("libibverbs.so.1").ibv_get_device_list(ctypes.byref(count))
    return count.value

def ping():
    script = "rping -s -C 1 -p 7471 & uroce wait --port 7471; rping -c -C 1 -p 7471 -a 127.0.0.1"
    return subprocess.run(script, shell=True, stderr=subprocess.DEVNULL).returncode

def test_unmarked(shared):
    assert "UROCE_NAME" not in os.environ

@pytest.mark.uroce("--devices", 3)
class TestInProcess:
    def test_devices(self):
        assert devices() == 3

@pytest.mark.uroce
def test_skipped():
    pytest.skip("for a reason")

@pytest.mark.parametrize("status", [
    pytest.param(0, marks=pytest.mark.uroce, id="clean"),
    pytest.param(1, marks=pytest.mark.uroce("--fault", "status=REM_ACCESS_ERR,at=post_send"),
                 id="a fault/")])
def test_ping(status):
    ping()
    assert status == 0, "as planned"

@pytest.mark.uroce(capture=False)
def test_crash():
    print("its last", "words")
    os.kill(os.getpid(), signal.SIGSEGV)

@pytest.mark.uroce("--fault", "los=1")
def test_bad_option():
    pass

@pytest.mark.uroce
@pytest.mark.parametrize("count", [devices()])
def test_named_after_the_devices(count):
    pass

@pytest.mark.uroce(hosts=2)
def test_bad_keyword():
    pass
"""
STRICT_AND_CLUSTER = """
import socket, subprocess
import pytest

@pytest.mark.uroce("--hosts", 2)
def test_cluster():
    assert socket.gethostname() == "host1"
    assert subprocess.check_output(["ssh", "host2", "hostname"]) == b"host2\\n"

@pytest.mark.uroce("--strict")
def test_strict():
    subprocess.run(["sh", "-c", "$BUGGY"])
"""


def run_pytest(lab, *options, env={}):
    result = lab.local.run("/usr/bin/python3", "-m", "pytest", "-p", "uroce.pytest_plugin",
                           "--junitxml=j", "-o", "junit_logging=system-err", "--strict-markers",
                           "-o", "junit_family=xunit1", *options, status=None, timeout=300,
                           env={"PYTHONPATH": str(lab.source("python")), **env})
    cases = ElementTree.parse(lab.folder / "j").iter("testcase")
    return result.stdout, {case.get("name"): case for case in cases}


@pytest.mark.ci
@pytest.mark.parametrize("options", [[], pytest.param(["-n", 2], marks=pytest.mark.soak)])
def test_each_marked_test_has_its_own_device_and_failures_say_why(lab, options):
    (lab.folder / "test_a.py").write_text(TESTS)
    (lab.folder / "test_b.py").write_text("def test_next_file(): pass")
    output, cases = run_pytest(lab, *options)
    assert "5 failed, 4 passed, 1 skipped in" in output, output
    assert (lab.folder / "torn-down").read_text() == "x"
    assert cases["test_skipped"].find("skipped").get("message") == "for a reason"

    [capture] = lab.folder.glob("uroce-captures/test_ping*")
    assert not list(lab.folder.glob("uroce-captures/test_crash*"))
    assert re.fullmatch(r"test_ping_a_fault__-\w{6}\.pcapng", capture.name)
    failed = cases["test_ping[a fault/]"]
    assert failed.find("properties/property").get("value") == str(capture)
    for text in output, failed.find("system-err").text:
        assert re.search(r"uroce: rping\[\d+\]: QP \d+: REM_ACCESS_ERR", text), text
        assert str(capture) in text
    assert "ConnectRequest" in lab.local.run("tshark", "-r", capture).stdout
    for words in ("as planned", "Segmentation fault", "its last words", "'los'", "no keyword hosts",
                  "not collected again"):
        assert words in output
    assert not list(lab.folder.glob("uroce-pytest.*"))


@pytest.mark.ci
def test_a_cluster_and_strict_errors(lab):
    (lab.folder / "test_a.py").write_text(STRICT_AND_CLUSTER)
    output, cases = run_pytest(lab, env={"BUGGY": f"{lab.built('bin/bugs')} cleared-after-posting"})
    assert "1 failed, 1 passed in" in output, output
    assert "--strict has found errors" in cases["test_strict"].find("failure").text
    assert "strict error receive-buffer-written" in output


@pytest.mark.ci
def test_a_timeout_fails_one_test_and_keeps_its_capture(lab):
    """The conftest does what pytest-timeout does, once the test hangs."""
    (lab.folder / "conftest.py").write_text("""
import os, signal, pytest
os.environ.setdefault("OUTER", str(os.getpid()))
signal.signal(signal.SIGALRM, lambda *_: pytest.fail("Timeout >1s"))
""")
    (lab.folder / "test_a.py").write_text("""
import logging, os, signal, pytest
def test_before(): logging.warning("from the first test")
@pytest.mark.uroce
def test_hang(tmp_path):
    (tmp_path / "kept").touch()
    os.kill(int(os.environ["OUTER"]), signal.SIGALRM)
    signal.pause()
def test_after(tmp_path): pass
""")
    output, cases = run_pytest(lab, "--log-file=log", "--basetemp=temp")
    assert "1 failed, 2 passed in" in output and "Timeout >1s" in output, output
    assert list(lab.folder.glob("uroce-captures/test_hang-*"))
    assert list(lab.folder.glob("temp/**/kept"))
    assert "from the first test" in (lab.folder / "log").read_text()


def test_without_uroce_a_marked_test_fails_unless_it_is_skipped(lab):
    (lab.folder / "test_a.py").write_text("""
import shutil, pytest
pytestmark = pytest.mark.uroce
def test_bare(): pass
@pytest.mark.skipif(not shutil.which("uroce"), reason="no uroce")
def test_guarded(): pass
""")
    output, _ = run_pytest(lab, env={"PATH": "/nowhere"})
    assert "1 skipped, 1 error in" in output and "uroce is not in PATH" in output, output

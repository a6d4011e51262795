"""`uroce conform`, in-process and against the whole device across veth."""

import fnmatch
import json
import re
from xml.etree import ElementTree

import pytest

from harness import SOURCE
from harness.packets import read_packets

CASES = sum(path.read_text().count("\ncase ")
            for path in (SOURCE / "tools/conform/cases").glob("*.conform"))

SCRIPT = """\
case good
  rule A write is acknowledged.
  inject WRITE_ONLY psn=0 data=8*a  # A comment.
  expect ACK psn=0 msn=1

case <wrong>&
  rule A write is refused.
  inject WRITE_ONLY psn=0 data=8*a
  expect NAK psn=0
"""


def start_agent(lab, end, address, *engine_options):
    agent = end.engine(*engine_options).start(lab.built("bin/uroce-conform-agent"), address)
    agent.wait_for_output("listening")
    return agent


def conform(end, address, *arguments, status=0):
    return end.host.run(end.host.binary, "conform", "--agent", address, "--patience", 30000,
                        *arguments, status=status, timeout=300)


def test_every_case_passes_in_process(lab):
    report = json.loads(lab.local.uroce("conform", "--json").stdout)
    assert report["verdict"] == "conforms"
    assert report["passed"] == CASES >= 60
    assert all(case["rule"] for case in report["cases"])


@pytest.mark.parametrize("family", ["ipv4", pytest.param("ipv6", marks=pytest.mark.ci)])
def test_every_case_passes_across_veth(lab, family):
    link = lab.link()
    address = getattr(link.a, family)
    agent = start_agent(lab, link.a, address)
    result = conform(link.b, address, "--quiet-time", 5)
    # An older libibverbs cannot post a flush, and the device then claims none.
    skipped = result.stdout.count("skip  flush.")
    assert f"{address}: {CASES - skipped} passed, 0 failed, {skipped} skipped" in result.stdout
    agent.wait()


def test_a_nic_on_the_wire_can_fail_or_skip_a_case(lab):
    script = lab.folder / "mine.conform"
    script.write_text(SCRIPT + "case jumbo\nrule Needs more.\nqp RC mtu=4096\nexpect silence\n")
    link = lab.link()
    agent = start_agent(lab, link.a, link.a.ipv4)
    cases = json.loads(conform(link.b, link.a.ipv4, script, "--json", status=1).stdout)["cases"]
    assert [case["result"] for case in cases] == ["passed", "failed", "skipped"]
    assert "MTU" in cases[2]["observed"]
    agent.wait()


@pytest.mark.ci
def test_a_nic_out_of_reach_cannot_be_judged(lab):
    link = lab.link()
    absent = conform(link.b, link.a.ipv4, "--junit", "junit.xml", status=2)
    assert "Start `uroce-conform-agent" in absent.stderr
    assert ElementTree.parse(lab.folder / "junit.xml").find(".//error") is not None

    start_agent(lab, link.a, link.a.ipv4, "--fault", "loss=100%")
    deaf = link.b.host.uroce("conform", "--agent", link.a.ipv4, "--patience", 3000, status=2)
    assert "acknowledges no RoCE packet" in deaf.stderr


@pytest.mark.ci
def test_the_runner_needs_raw_frames_on_the_interface_that_leads_to_the_nic(lab):
    near = lab.link()
    far = lab.link(a=near.b.host)
    near.b.host.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
    near.a.host.ip(f"route add default via {near.b.ipv4}")
    far.b.host.ip(f"route add default via {far.a.ipv4}")
    engine, address = near.a.engine().up(), near.a.ipv4

    def attempt(host, *arguments, status=2):
        agent = engine.start(lab.built("bin/uroce-conform-agent"), address)
        agent.wait_for_output("listening")
        result = host.uroce("conform", "--agent", address, "--only", "*gap*", "--patience", 30000,
                            *arguments, status=status)
        agent.wait()
        return result.output

    assert " 0 failed, 0 skipped" in attempt(far.b.host, status=0)  # Through a router.
    assert "do not arrive on" in attempt(near.b.host, "--iface", far.a.iface)
    assert "CAP_NET_RAW" in attempt(lab.unprivileged(near.b.host))
    assert "the agent is on this host" in attempt(near.a.host)


@pytest.mark.ci
def test_the_agent_serves_one_client_on_its_own_address(lab):
    link = lab.link()
    program = lab.built("bin/uroce-conform-agent")
    engine = link.a.engine().up()
    assert "no RDMA device has 0.0.0.0" in engine.run(program, "0.0.0.0", status=2).stderr

    agent = engine.start(program, link.a.ipv4)
    agent.wait_for_output("listening")
    assert "cannot reach" in conform(link.b, link.a.ipv6, status=2).stderr
    runner = link.b.host.start(link.b.host.binary, "conform", "--agent", link.a.ipv4,
                               "--quiet-time", 500)
    runner.wait_for_output("pass")
    assert "cannot reach" in conform(link.b, link.a.ipv4, status=2).stderr
    agent.close()
    assert runner.wait(status=None).status == 2


def test_a_failure_names_its_rule_line_and_packet(lab):
    script, junit = lab.folder / "mine.conform", lab.folder / "junit.xml"
    script.write_bytes(b"\xef\xbb\xbf" + SCRIPT.replace("\n", "\r\n").encode())
    text = lab.local.uroce("conform", script, "--junit", junit, status=1).stdout
    for part in ("pass  good", "FAIL  <wrong>&", "A write is refused.", f"{script}:9",
                 "observed: ACK psn=0", "1 passed, 1 failed"):
        assert part in text
    cases = ElementTree.parse(junit).iter("testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "good": False, "<wrong>&": True}
    assert "1 passed, 0 failed" in lab.local.uroce("conform", script, "--only", "g*").stdout


@pytest.mark.parametrize("content, arguments, cause", [
    (b"", [], "mine.conform:1: there is no case"),
    (SCRIPT.encode("utf-16"), [], "save the script as UTF-8"),
    (SCRIPT.replace("msn=1", "msn=one").encode(), [], "mine.conform:4: msn must be a number"),
    ((SCRIPT * 2).encode(), [], "mine.conform:10: the name 'good' is taken"),
    (b"#" * (2**20 + 1), [], "at most 1 MiB"),
    (SCRIPT.encode(), ["absent"], "cannot read absent"),
    (SCRIPT.encode(), ["--only", "absent"], "no case is named 'absent'"),
    (SCRIPT.encode(), ["--junit", "mine.conform"], "would overwrite"),
], ids=["empty", "utf16", "value", "twice", "large", "absent", "only", "overwrite"])
def test_bad_input_exits_2_with_its_cause(lab, content, arguments, cause):
    (lab.folder / "mine.conform").write_bytes(content)
    result = lab.local.uroce("conform", "mine.conform", "--json", *arguments, status=2)
    assert cause in result.stderr
    assert cause in json.loads(result.stdout)["error"]


def test_the_example_in_the_manual_passes(lab):
    manual = (SOURCE / "docs/conform.md").read_text()
    (lab.folder / "mine.conform").write_text(manual.split("```conform\n")[1].split("```")[0])
    assert "2 passed, 0 failed" in lab.local.uroce("conform", "mine.conform").stdout


def test_each_case_is_exported_as_a_capture_and_its_expectations(lab):
    lab.local.uroce("conform", "--export", "out")
    assert len(list((lab.folder / "out").glob("*.pcap"))) == CASES
    case = json.loads((lab.folder / "out/responder.gap-nak.json").read_text())
    packets = read_packets(lab.folder / "out" / case["capture"])
    frames = [item for item in case["exchange"] if "frame" in item]
    assert [item["bytes"] for item in frames] == [packet.data.hex() for packet in packets]
    assert [item["from"] for item in frames] == ["runner", "device"] * 2
    assert (packets[0]["qp"], packets[0]["rkey"]) == (case["setup"]["qp"], case["setup"]["rkey"])
    [nak] = next(step for step in case["steps"] if step["line"] == frames[3]["line"])["any_of"]
    assert (nak["name"], nak["fields"]["psn"]) == ("NAK", [[1, 1]])
    assert packets[3]["psn"] == case["setup"]["rq_psn"] + 1

    (lab.folder / "mine.conform").write_text(SCRIPT.replace("case good", "case ../good"))
    lab.local.uroce("conform", "mine.conform", "--export", "mine", status=1)
    assert sorted(path.stem for path in (lab.folder / "mine").glob("*.json")) == [
        "%2e.%2fgood", "%3cwrong%3e%26"]


@pytest.mark.parametrize("text, cause", [
    ("clock = 1", "d.toml:1: clock: give true or false"),
    ('mac = "02:00"', "give a MAC address"),
    ('supports = ["wirte"]', "out of send,write"),
    ('ip = "fd00::1"', "of the same IP version"),
    ('patience = 5', 'such as "10us"'),
    ("[qp]\nnumber = 17\npeer = 18", "region: it is missing"),
    ("speed = 3", "unknown key")])
def test_a_bad_device_file_names_its_line_and_the_cure(lab, text, cause):
    (lab.folder / "d.toml").write_text(text)
    assert cause in lab.local.uroce("conform", "--device", "d.toml", status=2).stderr


@pytest.mark.parametrize("options, cause", [
    ([], "--device needs --socket"), (["--agent", "127.0.0.1"], "[qp] need --socket"),
    (["--export", "d.toml/cases"], "--export: cannot write in")])
def test_options_that_do_not_fit_are_refused_before_any_case(lab, options, cause):
    (lab.folder / "d.toml").write_text("clock = true")
    result = lab.local.uroce("conform", "--device", "d.toml", *options, status=2)
    assert cause in result.stderr and result.stdout == ""


@pytest.mark.parametrize("text, content, cause", [
    ("", b"\x80\0\0\6time 0", "put `clock = true` in its file"),
    ("", b"\x80\0\0\2ok", "lacks qp= or rkey="),
    ("clock = true", b"\0\0\0\1", "sent the length 1"),
    ("clock = true", b"", "the device hung up")])
def test_a_device_that_breaks_the_protocol_cannot_be_judged(lab, text, content, cause):
    (lab.folder / "d.toml").write_text(text)
    runner = lab.local.start(lab.local.binary, "conform", "--socket", "s", "--device", "d.toml")
    runner.wait_until((lab.folder / "s").exists, "its socket")
    script = ("import socket, sys; s = socket.socket(socket.AF_UNIX)\n"
              "while s.connect_ex('s'): pass\n"
              "s.sendall(bytes.fromhex(sys.argv[1]))")
    lab.local.run("/usr/bin/python3", "-c", script, content.hex())
    assert cause in runner.wait(status=2).stderr


def test_the_coverage_table_has_each_case_and_no_other(lab):
    listing = json.loads(lab.local.uroce("conform", "--list", "--json").stdout)
    names = [case["name"] for case in listing["cases"]]
    table = (SOURCE / "docs/conform-coverage.md").read_text()
    patterns = re.findall(r"`([a-z*-]+\.[a-z*-]+)`", table)
    assert not [pattern for pattern in patterns if not fnmatch.filter(names, pattern)]
    assert not [name for name in names if not any(fnmatch.fnmatch(name, each) for each in patterns)]

"""`uroce sim`: its files, options and outputs. test_fabric.py tests what it simulates."""

import csv
import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, SOURCE
from test_check_html import Page, open_in_chromium

SMALL = """\
[topology]
hosts = 3

[[workload]]
kind = "incast"
size = "100KB"
"""
# It would run for many minutes.
ENDLESS = 'duration = "900s"\n[[workload]]\n'
HOSTILE = "=<img src=x onerror=alert(1)><script>'\"&amp;"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def uroce(*arguments, status=0):
    result = subprocess.run([BUILD / "bin/uroce", *arguments], capture_output=True, text=True,
                            timeout=60)
    assert result.returncode == status, result
    return result


def sim(scenario, *options, status=0):
    Path("s.toml").write_bytes(scenario.encode() if isinstance(scenario, str) else scenario)
    return uroce("sim", "s.toml", *options, status=status)


def runs(scenario, *options, status=0):
    return json.loads(sim(scenario, "--json", *options, status=status).stdout)["runs"]


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_shows_the_run():
    result = sim(SMALL)
    assert "3 hosts, 1 switch and 3 links; seed 1" in result.stdout
    assert re.search(r"^incast +2 +2 +\d\d\.\d Gb/s", result.stdout, re.MULTILINE)
    assert "s0 → h2" in result.stdout and result.stderr == ""


@pytest.mark.parametrize("saved", [
    lambda text: b"\xef\xbb\xbf" + text.encode(),
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.rstrip().replace(" = ", "\t=\t"),
    lambda text: text.replace("[[workload]]", "[workload]"),
], ids=["bom", "crlf", "tabs", "one-table"])
def test_a_file_reads_the_same_however_it_is_saved(saved):
    assert runs(saved(SMALL)) == runs(SMALL)


@pytest.mark.parametrize("key, spellings, value_of, value", [
    ("topology.rate", "40G,40 Gbps,40Gb/s,40 gbit/s,40GbE,5 GB/s,4e10,40\u00a0G,40000M",
     lambda run: run["links"][0]["rate"], 40e9),
    ("workload.size", "4KiB,4 kib,4K,4096,4_096 B,4.096KB", lambda run: run["flows"][0]["size"],
     4096),
    ("workload.start", "2us,2 \u00b5s,2\u03bcs,2000ns,0.002 ms,2e-6s",
     lambda run: run["flows"][0]["start"], 2e-6),
], ids=["rate", "size", "time"])
def test_units_are_read_as_people_type_them(key, spellings, value_of, value):
    found = [value_of(run) for run in runs(SMALL, "--sweep", f"{key}={spellings}")]
    assert found == [value] * len(spellings.split(","))


@pytest.mark.parametrize("text, message", [
    ("[topology]\nhots = 3", "s.toml:2: topology.hots: unknown key. Did you mean 'hosts'?"),
    ("[swich]", "s.toml:1: swich: unknown key. Did you mean 'switch'?"),
    ("[topology]\npfc = true", "s.toml:2: topology.pfc: unknown key here: it goes in [switch]"),
    ('[topology]\nkind = "fattree"', "s.toml:2: topology.kind: there is no 'fattree'. Did you mean "
     "'fat-tree'?"),
    ('[topology]\nkind = "fat-tree"\nhosts = 8', "s.toml:3: topology.hosts: it applies only"),
    ('[topology]\nkind = "fat-tree"\nk = 5', "s.toml:3: topology.k: "),
    ("[topology]\nhosts = 1_000_000", "s.toml:2: topology.hosts: "),
    ("[topology]\nhosts = 1e20", "is too large"),
    ("[topology]\nhosts = 2.5", "2.5 is not whole"),
    ("[topology]\nhosts = [2, 3]", "Several go in [sweep]"),
    ('topology.rate = "100Q"', "s.toml:1: topology.rate: '100Q' is not a rate"),
    ('topology.rate = "100GB"', "bits or bytes"),
    ("topology.rate = 100", "100 needs a unit"),
    ("topology.delay = 1", "it has no unit"),
    ('topology.delay = "1,5us"', "a comma"),
    ('topology.delay = "-1us"', "negative"),
    ('duration = "1e7 s"', "at most 1000 s"),
    ("\ntopology.delay = 1us", "s.toml:2: `topology.delay = 1us` is not TOML"),
    ("seed =\u00a01", "it holds a no-break space"),
    ('\ntopology.fault = "los=1%"', "s.toml:2: topology.fault: "),
    ('[[link]]\nfrom = "h0"', "s.toml:1: link[0].to: it is missing"),
    ('[[workload]]\nsize = 1\n[[workload]]\nsize = 1\nto = "h7"', "s.toml:5: workload[1].to: "),
    ("[expect]\ngodput = 1", "s.toml:2: expect.godput: unknown metric. Did you mean 'goodput'?"),
    ("[expect]\nlink.h0.h1.drops = 0", "unknown metric"),
    ('[expect]\ngoodput = "> 90"', "90 needs a unit"),
    ('[expect]\ngoodput = "90G..80G"', "the lower end comes first"),
    ("[sweep]\nnic.mtu = [1024,\n1000]", "s.toml:3: nic.mtu: "),
    ("[sweep]\nnic.mtu = []", "at least one value"),
    ('seed = "1..99999999999"', "at most 10000 runs"),
    ('[sweep]\nnic.window = "1..100"\nnic.timeout = "1..20"', "at most 1000 combinations"),
    ("[[case]]\nswitch.pfc = false", "s.toml:1: case.name: each case needs a name"),
    ("a" + ".a" * 5000 + " = 1", "dots"),
], ids=lambda value: re.sub(r"\W+", "_", value)[:30])
def test_a_bad_file_is_refused_with_its_line_and_the_cause(text, message):
    result = sim(text + '\n[[workload]]\nsize = "1KB"\n', status=2)
    assert message in result.stderr and result.stdout == ""


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_other_encodings_are_named(encoding):
    assert "save it as UTF-8" in sim('warmup = "1 µs"'.encode(encoding), status=2).stderr


def test_line_ends_of_cr_alone_are_named():
    assert "CR alone" in sim(SMALL.replace("\n", "\r"), status=2).stderr


@pytest.mark.parametrize("options, message", [
    ("--set switch.pcf=false", "--set: switch.pcf: unknown key. Did you mean 'pfc'?"),
    ("--set switch.pfc", "give KEY=VALUE"),
    ("--set workload[1].size=1", "the scenario has 1 workload"),
    ("--set workload.victim.size=1", "no workload has the name 'victim'"),
    ("--seed x", "--seed: seed: give a whole number"),
    ("--case a", "the scenario has no [[case]]"),
    ("--html missing/r.html", "cannot write missing/r.html"),
    ("--csv .", "Is a directory"),
    ("--html ./s.toml", "--html would overwrite"),
    ("--pcap s.toml", "--pcap would overwrite"),
    ("--html r --csv ./r", "would both write"),
    ("--json --csv -", "would both write to standard output"),
    ("--pcap p --link h9", "there is no host or switch 'h9'"),
    ("--pcap p --link s0", "one of its neighbours"),
    ("--pcap p --seed 1..2", "--pcap records one run"),
    ("--pcap /dev/full", "No space left"),
])
def test_a_bad_option_is_refused_before_the_run(options, message):
    assert message in sim(ENDLESS, *options.split(), status=2).stderr
    assert os.listdir() == ["s.toml"] and Path("s.toml").read_text() == ENDLESS


def test_ready_scenarios_are_listed_and_found_from_anywhere():
    listed = re.findall(r"^(\S+\.toml) +\w", uroce("sim", "--list").stdout, re.MULTILINE)
    assert listed == sorted(path.name for path in (SOURCE / "sim/scenarios").glob("*.toml"))
    assert uroce("sim", "incast.toml").stdout == uroce("sim", "incast").stdout
    assert "Did you mean 'incast.toml'?" in uroce("sim", "incats.toml", status=2).stderr
    Path("incast.toml").write_text(SMALL)
    assert "3 hosts" in uroce("sim", "incast.toml").stdout
    Path("my.toml").write_text(SMALL)
    assert "Did you mean 'my.toml'?" in uroce("sim", "my", status=2).stderr


def test_bounds_set_the_exit_status():
    bounds = {"completed = 2": True, "completed = 1": False, 'drops = "> 0"': False,
              'drops = "≥ 0"': True, 'drops = "< 0"': False, "deadlock = false": True,
              'delivered = "200KB"': True, 'delivered = "190KB ± 5%"': False,
              'delivered = "191KB +- 5%"': True, 'incast.goodput = "50G..100G"': True,
              'completion.max = "<= 16us"': False, 'link.s0.h2.utilization = "> 50%"': True,
              'link.h2.s0.utilization = "> 50%"': False}
    cases = "".join(f'[[case]]\nname = "{i}"\nexpect.{bound}\n' for i, bound in enumerate(bounds))
    met = [run["expectations"][0]["met"] for run in runs(SMALL + cases, status=1)]
    assert dict(zip(bounds, met)) == bounds
    assert "Met 1 of 1 expectation" in sim(SMALL + cases, "--case", "0").stdout
    assert re.search(r"MISSED +completed +1 +2", sim(SMALL + cases, "--case", "1", status=1).stdout)
    sim(SMALL + cases, "--no-expect")


def test_a_metric_without_a_value_misses_its_bound():
    [run] = runs(SMALL + '[expect]\ncompletion.p99 = "< 1s"', "--set", "duration=1us", status=1)
    assert run["expectations"][0]["value"] is None


def test_options_beat_cases_which_beat_the_file():
    text = (SMALL + '[[workload]]\nname = "small"\nsize = 1\n[sweep]\nnic.mtu = [256, 512]\n'
            '[[case]]\nname = "a"\nworkload.small.size = 2\n')

    def seen(*options):
        return [(run["flows"][0]["size"], run["flows"][2]["size"], run["flows"][0]["path_mtu"])
                for run in runs(text, *options)]

    assert seen() == [(100_000, 2, 256), (100_000, 2, 512)]
    assert seen("--set", "workload.size=3", "--set", "nic.mtu=1024") == [(3, 3, 1024)]
    assert seen("--set", "workload[0].size=4", "--sweep", "nic.mtu=2048") == [(4, 2, 2048)]


def test_a_sweep_gives_the_same_bytes_on_any_number_of_threads():
    names = ["html", "csv", "csv-flows", "csv-links"]

    def outputs(jobs):
        printed = sim(SMALL, "--set=topology.fault=loss=5%", "--set=nic.timeout=4", "--seed=1..3",
                      "--sweep=nic.mtu=1024,4096", f"--jobs={jobs}", "--json",
                      *(f"--{name}={name}" for name in names)).stdout
        return [printed, *(Path(name).read_bytes() for name in names)]

    assert outputs(1) == outputs(5)
    table = rows("csv")
    assert [(row["nic.mtu"], row["seed"]) for row in table] == [
        (mtu, seed) for mtu in ("1024", "4096") for seed in "123"]
    assert len({row["goodput"] for row in table}) > 2


def test_csv_holds_what_json_does():
    [run] = runs(SMALL, "--csv=r", "--csv-flows=f", "--csv-links=l", "--csv-series=s")
    assert float(rows("r")[0]["goodput"]) == run["metrics"]["goodput"]
    assert [(row["from"], float(row["end"])) for row in rows("f")] == [
        (flow["from"], flow["end"]) for flow in run["flows"]]
    assert [int(row["bytes"]) for row in rows("l")] == [link["bytes"] for link in run["links"]]
    assert [float(row["value"]) for row in rows("s") if row["series"] == "goodput"] == (
        run["series"]["goodput"])


def test_a_capture_holds_its_link_and_conforms():
    [run] = runs(SMALL, "--pcap", "p.pcap", "--link", "s0:h1")
    frames = sum(link["frames"] for link in run["links"] if "h1" in (link["from"], link["to"]))
    assert f"{frames} frames, {frames} of them RoCE v2" in uroce("check", "p.pcap").stdout


def test_a_terminal_gets_a_progress_bar():
    Path("s.toml").write_text(ENDLESS)
    ours, theirs = pty.openpty()
    with subprocess.Popen(["timeout", "60", BUILD / "bin/uroce", "sim", "s.toml"], stderr=theirs,
                          env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        try:
            while b"%" not in shown:
                shown += os.read(ours, 1000)
        finally:
            process.terminate()
            os.close(ours)
    assert re.search(rb"\[[#.]{30}\] \d+%", shown)


@pytest.fixture
def report(tmp_path):
    """Of a sweep with pauses, and with markup for names."""
    name = json.dumps(HOSTILE)
    sim(f'description = {name}\nswitch.pfc_threshold = "20KB"\n{SMALL}[[case]]\nname = {name}\n'
        '[[case]]\nname = "b"\ntopology.hosts = 5\n', "--html=r.html", "--csv=r.csv")
    return tmp_path / "r.html"


def assert_shows_the_sweep(page):
    charts = {attributes["aria-label"] for tag, attributes in page.elements if tag == "svg"}
    assert charts >= {"Throughput", "Queue depth", "Pauses", "Links", "Completion time", "Goodput"}
    assert HOSTILE in page.texts and page.count("details") == 2
    assert page.count("script") == page.count("img") == page.count("link") == 0
    for _, attributes in page.elements:
        assert "src" not in attributes and not re.search("nan|inf", attributes.get("d", ""))


def test_the_page_stands_alone_and_names_stay_text(report):
    assert_shows_the_sweep(Page(report.read_text()))
    assert rows("r.csv")[0]["case"] == "'" + HOSTILE


@pytest.mark.ci
def test_chromium_opens_the_page(report):
    assert_shows_the_sweep(open_in_chromium(report))


@pytest.mark.ci
def test_the_page_of_a_large_fabric_stays_small():
    uroce("sim", "fat-tree", "--set=workload.size=200KB", "--html=r.html")
    page = Path("r.html").read_text()
    assert "aria-label='Link use'" in page and len(page) < 300_000

"""`uroce explore`, on the programs of tests/explore: each has one bug, and a twin without it."""

import json
import os
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness import wait_until
from test_check_html import Page

ci, soak = pytest.mark.ci, pytest.mark.soak

CHECK_RESULT = '[ "$UROCE_STATUS" != 0 ] || grep -q x "$TMPDIR/result"'
# For each program: the level, the kind of finding, words of its title, and how each fault starts.
PLANTED = {
    "unchecked-mr": ([], "crash", "SIGSEGV in uroce::tests::UncheckedMr (setup_bugs.cc:",
                     ["fail=reg_mr"]),
    "freed-twice": (soak, "crash", "SIGABRT in uroce::tests::FreedTwice", ["fail=create_cq"]),
    "leak-on-retry": (ci, "leak", "never frees the CQ", ["fail=create_qp"]),
    "lock-left-held": (soak, "hang", "stuck in uroce::tests::Pool::Close", ["fail=reg_mr"]),
    "unchecked-fallback": (ci, "crash", "UncheckedFallback", ["fail=reg_mr"] * 2),
    "no-rail-left": (soak, "crash", "SIGFPE", ["fail=create_cq"] * 2),
    "use-after-free": (ci, "sanitizer", "heap-use-after-free in", ["fail=alloc_pd"]),
    "heap-leak": (soak, "sanitizer", "memory leaked in", ["fail=alloc_pd"]),
    "ignored-post": (soak, "hang", "End::AwaitAny", ["fail=post_send"]),
    "unchecked-status": (soak, "verify", "--verify exited with 1", [("status=", "qp-error")]),
    "no-retries": (soak, "failure", "retry counter exceeded", ["loss,op="]),
    "freed-in-flight": (soak, "strict", "freed-while-outstanding", ["fail=post_recv"]),
    "completion-order": (soak, "failure", "the answer came before",
                         [("loss,op=acknowledge", "delay=50ms,op=acknowledge")]),
    "lost-wakeup": (soak, "hang", "LostWakeup", ["pause=50ms,at=req_notify_cq"]),
    "unacknowledged-event": (soak, "hang", "UnacknowledgedEvent", ["fail=rdma_resolve_route"]),
    "deaf-to-rejection": (soak, "hang", "Endpoint::Next", [("fail=", "kill")]),
}


@pytest.fixture
def planted(lab):
    return lab.built("bin/planted")


def explore(lab, *words, status):
    return json.loads(lab.local.uroce("explore", "--json", *words, status=status).stdout)


def script(text, *words):
    return ["--", "sh", "-c", text, "sh", *words]


@pytest.mark.parametrize("name", [pytest.param(name, marks=row[0])
                                  for name, row in PLANTED.items()])
def test_a_planted_bug_is_found_and_its_twin_is_clean(lab, name):
    _, kind, title, faults = PLANTED[name]
    program = lab.built("bin/planted-asan" if kind == "sanitizer" else "bin/planted")
    words = ["--timeout", "3s", *(["--verify", CHECK_RESULT] * (kind == "verify")), "--", program,
             name]
    findings = explore(lab, *words, status=1)["findings"]
    assert all(found["kind"] == kind and title in found["title"] for found in findings), findings
    # On a crowded machine a pause can end before the other thread gets a core. The search then
    # meets the same race again beside a second fault.
    assert len(findings) == 1 or "pause=" in faults[0], findings
    finding = min(findings, key=lambda found: len(found["faults"]))
    assert len(finding["faults"]) == len(faults)
    assert all(map(str.startswith, finding["faults"], faults)), finding["faults"]
    assert finding["tries"] == 10 and finding["repeats"] > 0
    twin = explore(lab, *words, "--fixed", status=0)
    assert twin["findings"] == [] and twin["untried"] == 0 and twin["outcomes"]["error-exit"] > 0


@ci
def test_a_report_gives_the_whole_path_of_a_source_that_was_compiled_by_a_relative_one(lab):
    source = lab.folder / "library/src/open.c"
    source.parent.mkdir(parents=True)
    source.write_text("""#include <infiniband/verbs.h>
        int main(void) {
          struct ibv_context* device = ibv_open_device(ibv_get_device_list(0)[0]);
          return device == 0 || ibv_alloc_pd(device)->context != device;
        }""")
    lab.local.run("sh", "-c", "cd library && gcc -g src/open.c -libverbs -o ../open")
    explore(lab, "--", "./open", status=1)
    [report] = lab.folder.glob("uroce-findings/crash-*/report.txt")
    assert f"main {source}:4" in report.read_text()


def test_a_finding_is_reported_repeated_kept_and_ignored(lab, planted):
    # The crash is a child's, and the script hides it.
    words = script('"$1" unchecked-mr; echo "<b>carried on"', planted)
    lines = lab.local.uroce("explore", "--junit", "j.xml", "--html", "p.html", *words,
                            status=1).stdout.splitlines()
    assert lines[0].endswith(" runs, 1 finding") and "after ibv_reg_mr failed at" in lines[1]
    command, _, repeats = lines[2].strip().rpartition("      ")
    assert command.startswith("uroce run --fault fail=reg_mr,process=planted,call=1 -- sh -c")
    assert repeats == "(10 of 10 runs)"
    assert "Segmentation fault" in lab.local.run(
        "sh", "-c", command, env={"UROCE_NAME": lab.engine().name}).stderr

    folder = (lab.folder / lines[3].strip()).parent
    assert {path.name for path in folder.iterdir()} == {"report.txt", "output.txt", "case.json",
                                                        "capture.pcapng"}
    report = (folder / "report.txt").read_text()
    assert "The fault in planted" in report and report.count("UncheckedMr") == 3
    assert "carried on" in (folder / "output.txt").read_text()
    [failed] = ElementTree.parse(lab.folder / "j.xml").findall(".//testcase[failure]")
    assert failed.get("name") == folder.name
    page = Page((lab.folder / "p.html").read_text())
    assert page.count("a", "chip finding") == 3 and page.count("a", "chip passed") == 4
    assert any("<b>carried on" in text for text in page.texts)

    (folder.parent / "ignore.txt").write_bytes(b"\xef\xbb\xbf# Known.\r\nSIGSEGV in *Mr \r\n")
    again = explore(lab, "--runs", 1, *words, status=0)
    assert again["runs"] == 1 and [finding["id"] for finding in again["ignored"]] == [folder.name]


@pytest.mark.parametrize("text, cause", [
    ("echo no disk; exit 3", "fails with no fault, so it is not explored: it exited with 3. Its "
                             "output ends:\n  no disk"),
    ("sh -c 'kill -SEGV $$'; true", "not explored: SIGSEGV in"),
    pytest.param("[ -e ran ] && exit 1; touch ran", "sometimes fails with no fault", marks=ci),
    pytest.param("sleep 100", "it did not end", marks=ci),
    ("true", "made no RDMA call")])
def test_what_cannot_be_judged(lab, text, cause):
    result = explore(lab, "--timeout", "100ms", "--junit", "j.xml", *script(text), status=2)
    assert cause in result["error"]
    assert ElementTree.parse(lab.folder / "j.xml").findall(".//error")
    assert not (lab.folder / "uroce-findings").exists()


@pytest.mark.parametrize("words, cause", [
    (["--time", "5"], "--time: '5' is not a time"), (["--timeout", "0"], "is not above 0"),
    (["--shard", "3/2"], "is not K/N"), (["--shard", "0/2"], "is not K/N"),
    (["--pcap", "t.pcap"], "--pcap is for one run"), (["--ignore", ""], "an empty pattern"),
    (["--findings", "/dev/null/x"], "cannot keep findings"),
    (["--findings", "old"], "old/a/case.json: "),
    (["--html", "x", "--junit", "x"], "would both write")])
def test_a_wrong_option_is_refused_before_anything_runs(lab, words, cause):
    (lab.folder / "old/a").mkdir(parents=True)
    (lab.folder / "old").chmod(0o777)
    (lab.folder / "old/a/case.json").write_text('{"faults": [{}]}')
    assert cause in lab.local.uroce("explore", *words, "--", "touch", "ran", status=2).stderr
    assert not (lab.folder / "ran").exists()


def keep(lab, *faults):
    """Has the next search begin with these, which are each an effect, a verb and a process."""
    for number, (effect, verb, process) in enumerate(faults):
        case = lab.folder / "kept" / str(number) / "case.json"
        case.parent.mkdir(parents=True)
        case.write_text(json.dumps({"faults": [{
            "effect": effect, "process": process, "site": "", "call": 1, "verb": verb,
            "story": f"no {verb}", "hidden": False}]}))
    (lab.folder / "kept").chmod(0o777)
    return ["--findings", "kept", "--runs", len(faults)]


NO_MR = ("fail=reg_mr", "reg_mr", "planted")
NO_PD = ("fail=alloc_pd", "alloc_pd", "planted")


def test_a_search_leaves_the_shell_its_children_and_its_limits(lab, planted):
    result = lab.local.run("bash", "-c", """
        (exec uroce explore --runs 1 --ignore crash -- sh -c 'ulimit -c $1 && ulimit -c 0 &&
            "$0" unchecked-mr' "$0" $(ulimit -H -c) > >(cat; echo intact)) | cat""", planted)
    assert result.stdout.startswith("1 run, 0 findings") and result.stdout.endswith("intact\n")


@ci
def test_the_line_of_a_finding_gives_the_test_a_tmpdir(lab, planted):
    [finding] = explore(lab, *keep(lab, NO_MR), *script(
        'touch "${TMPDIR:?}/x" && rm "$TMPDIR/x" && "$1" unchecked-mr', planted),
        status=1)["findings"]
    line = "mktemp() { echo $PWD; }; unset TMPDIR; " + finding["command"]
    assert "Segmentation fault" in lab.local.run(
        "sh", "-c", line, env={"UROCE_NAME": lab.engine().name}, status=139).stderr


@ci
def test_an_ignored_fault_does_not_hide_the_same_symptom_of_another(lab, planted):
    [finding] = explore(lab, *keep(lab, NO_MR, NO_PD), "--jobs", 1, "--ignore", "no reg_mr",
                        *script('"$1" unchecked-mr --fixed || kill -SEGV $$', planted),
                        status=1)["findings"]
    assert "after no alloc_pd" in finding["title"] and finding["cases"] == 2


@ci
def test_a_check_that_hangs_does_not_lose_the_crash(lab, planted):
    search = explore(lab, *keep(lab, NO_MR, NO_PD), "--timeout", "1s", "--ignore", "*", "--verify",
                     '[ $UROCE_STATUS = 0 ] || sleep 100', "--", planted, "unchecked-mr", status=0)
    assert sorted(finding["title"].split(" after ")[0][:20] for finding in search["ignored"]) == [
        "--verify did not end", "SIGSEGV in uroce::te"]


@ci
def test_an_interrupted_search_keeps_what_an_earlier_one_has_saved(lab, planted):
    words = [*keep(lab, NO_MR), *script("""
        "$1" unchecked-mr && exit
        [ -e again ] && ! mkdir crashed && echo >shrinking && sleep 100; exit 1""", planted)]
    folder = lab.folder / explore(lab, *words, status=1)["findings"][0]["folder"]
    (lab.folder / "again").touch()
    search = lab.local.start(lab.local.binary, "explore", *words)
    wait_until((lab.folder / "shrinking").exists, "the search to shrink its finding")
    search.send_signal(signal.SIGINT)
    assert "seen once" in search.wait(status=1).stdout
    assert "(10 of 10 runs)" in (folder / "report.txt").read_text()
    assert (folder / "capture.pcapng").exists()


@pytest.mark.parametrize("program, words, record", [
    ("planted", "no-retries --fixed", "told"), ("planted-asan", "heap-leak --fixed", "died")])
def test_the_journal_has_a_dead_device_and_an_unseen_death(lab, program, words, record):
    spec = {"told": "fatal,at=create_cq", "died": "kill,at=alloc_pd"}[record]
    journal = lab.folder / "journal"
    journal.touch()
    journal.chmod(0o666)
    lab.engine("--fault", spec).run(lab.built(f"bin/{program}"), *words.split(),
                                    env={"UROCE_JOURNAL": str(journal)},
                                    status=1 if record == "told" else -9)
    assert f"\n{record}\t" in journal.read_text()


def specs_of(result):
    return [tuple(attempt["faults"]) for site in result["sites"] for attempt in site["attempts"]]


@ci
def test_shards_share_the_sweep_out(lab, planted):
    whole, *parts = (specs_of(explore(lab, "--runs", 1, "--shard", shard, "--", planted,
                                      "no-retries", "--fixed", status=0))
                     for shard in ("1/1", "1/2", "2/2"))
    assert all(parts) and sorted(parts[0] + parts[1]) == sorted(whole)


@pytest.mark.parametrize("text", [
    pytest.param('timeout 1.1 "$1" lock-left-held; true', marks=soak),
    pytest.param('"$1" lock-left-held & exit 0', marks=soak)])
def test_a_child_that_hangs_counts_although_the_script_succeeds(lab, planted, text):
    [finding] = explore(lab, "--timeout", "2s", *script(text, planted), status=1)["findings"]
    assert finding["kind"] == "hang" and "Pool::Close" in finding["stacks"][-1]["lines"][-3]


PINGPONG = """ibv_rc_pingpong -g 1 -n 2 -s 64 &
uroce wait --port 18515 --timeout 2 && {} ibv_rc_pingpong -g 1 -n 2 -s 64 {} && wait $!"""


@ci
@pytest.mark.parametrize("options, client, address", [
    ([], "", "127.0.0.1"), (["--hosts", 2, "--profile", "e810"], "ssh host2", "host1")])
def test_runs_of_a_server_and_its_client_go_side_by_side(lab, options, client, address):
    lab.namespace()  # Skips the test where there can be none.
    result = lab.local.uroce("explore", "--json", "--jobs", 3, "--runs", 6, "--timeout", "1s",
                             "--ignore", "hang", *options,
                             *script(PINGPONG.format(client, address)))
    assert "take turns" not in result.stderr
    search = json.loads(result.stdout)
    assert {site["process"] for site in search["sites"]} >= {"ibv_rc_pingpong:1",
                                                             "ibv_rc_pingpong:2"}
    assert search["runs"] == 6 and not {"missed", "broken"} & set(search["outcomes"])


@soak
def test_a_server_that_the_test_ends_is_judged_by_what_it_has_left(lab):
    # rping's server keeps the id of a connection that it could not set up, and frees the others.
    lab.namespace()
    kept = keep(lab, *(("fail=create_qp", "create_qp", f"rping:{number}") for number in (1, 2)))
    search = explore(lab, *kept, "--ignore", "hang", *script(
        """rping -s -P -p 7471 & server=$!
        uroce wait --port 7471 && timeout 2 rping -c -a 127.0.0.1 -p 7471 -C 1 || failed=1
        kill $server; exit $failed"""), status=1)
    [finding] = search["findings"]
    assert finding["kind"] == "leak" and "never frees the rdma_cm id" in finding["title"]
    assert finding["cases"] == 1 and "process=rping:1" in finding["command"]


def processes_in(folder):
    def is_there(link):
        try:
            return os.readlink(link) == str(folder)
        except OSError:
            return False
    return [link for link in Path("/proc").glob("[0-9]*/cwd") if is_there(link)]


@ci
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_search_keeps_its_findings_and_leaves_no_process(lab, planted, number):
    search = lab.local.start(lab.local.binary, "explore", "--time", "5m", *script(
        'setsid sleep 100 & "$1" unchecked-mr; "$1" lock-left-held', planted))
    search.wait_for_output("found crash")
    search.send_signal(number)
    result = search.wait(status=-9 if number == signal.SIGKILL else 1)
    assert list(lab.folder.glob("uroce-findings/crash-*/report.txt"))
    if number == signal.SIGKILL:
        wait_until(lambda: not processes_in(lab.folder), "the runs to end")
        return
    assert "1. crash: " in result.stdout and "The search was interrupted." in result.stdout
    assert not processes_in(lab.folder) and not list(lab.folder.glob("uroce-*.*"))
    assert subprocess.run(["pgrep", "-f", f"uroce-engine explore-{search.pid}-"]).returncode == 1


@pytest.mark.parametrize("spec, name, status, complaint", [
    ("status=REM_ACCESS_ERR,at=post_send", "no-retries", 1, "remote access error"),
    ("status=LOC_LEN_ERR,at=post_recv,call=2", "completion-order", 1, "the request failed"),
    ("qp-error,at=post_send", "no-retries", 1, "Work Request Flushed Error"),
    ("link-down,at=post_send", "ignored-post", 1, "retry counter exceeded"),
    ("kill,at=poll_cq", "no-retries", -9, ""),
    ("fail=poll_cq", "no-retries", 1, "ibv_poll_cq failed"),
    ("fail=create_comp_channel,errno=EMFILE", "lost-wakeup", 1, "Too many open files"),
    ("fail=rdma_listen,process=server:1", "deaf-to-rejection", 1, "rdma_listen: Cannot allocate"),
    ("fail=rdma_listen,process=server:2", "deaf-to-rejection", 0, "has not struck"),
    ("fail=rdma_accept", "deaf-to-rejection", 1, "RDMA_CM_EVENT_REJECTED")])
def test_what_a_program_sees_of_a_fault_at_a_call(lab, planted, spec, name, status, complaint):
    result = lab.engine("--fault", spec).run(planted, name, "--fixed", status=status)
    assert complaint in result.stderr
    assert ("has not struck" in result.stderr) == (status == 0)

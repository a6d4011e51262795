"""Gives each test that is marked `uroce` a device of its own. See docs/ci.md.

A process cannot gain the device once it runs. So a second pytest runs just that test under
`uroce run`, and hands its reports back.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from _pytest.runner import pytest_runtest_teardown as tear_down

JOB_VARIABLE = "UROCE_PYTEST_JOB"
CAPTURES = "uroce-captures"
STRICT_ERRORS = 66
NOT_FOUND = ("the test was not collected again under `uroce run`: its name must not depend on "
             "chance, or on whether there is a device")


def names_of(item: pytest.Item) -> list[str]:
    """What finds the test again. Other plugins change its id."""
    chain = item.listchain()
    file = max(index for index, node in enumerate(chain) if isinstance(node, pytest.File))
    return [str(item.path), *(node.name for node in chain[file + 1:])]


class Inside:
    """The plugin of the pytest that has the device. That captures no output, which a crash would
    lose, so its standard output is left to the test."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self.config, self.folder = config, folder
        self.names, config.option.basetemp = json.loads((folder / "job").read_text())
        config.args = self.names[:1]
        config.option.dist = "no"
        config.option.log_file = str(folder / "log")  # Opening the user's would empty it.

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if names_of(item) == self.names]

    def pytest_runtest_setup(self) -> None:
        os.truncate(self.folder / "stdout", 0)

    def pytest_report_teststatus(self) -> tuple[str, str, str]:
        return "", "", ""

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self.config.hook.pytest_report_to_serializable(config=self.config, report=report)
        with open(self.folder / "reports", "a") as reports:
            print(json.dumps(data, default=repr), file=reports)

    def pytest_runtest_logfinish(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """The reports say how the test went, which leaves the status to uroce."""
        session.exitstatus = 0


class Outside:
    """The plugin of the pytest that the user has started."""

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """A marked test gets this far only without uroce, and if no mark skips it."""
        if item.get_closest_marker("uroce"):
            pytest.fail("uroce is not in PATH: add the bin/ of its installation", pytrace=False)

    def pytest_runtest_protocol(self, item: pytest.Item,
                                nextitem: pytest.Item | None) -> bool | None:
        if not item.get_closest_marker("uroce") or not shutil.which("uroce"):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with tempfile.TemporaryDirectory(prefix="uroce-pytest.") as folder:
            reports = run_with_device(item, Path(folder))
        # The test before this one has left the fixtures that it took this one to need.
        ending = pytest.CallInfo.from_call(lambda: tear_down(item, nextitem), "teardown")
        if ending.excinfo is not None or reports[-1].when != "teardown":
            reports = [report for report in reports if report.when != "teardown" or report.failed]
            reports.append(pytest.TestReport.from_item_and_call(item, ending))
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True


def options_of(item: pytest.Item, folder: Path) -> list[str]:
    marks = list(item.iter_markers("uroce"))[::-1]
    options = [str(word) for mark in marks for word in mark.args]
    keywords = {key: value for mark in marks for key, value in mark.kwargs.items()}
    if unknown := set(keywords) - {"capture"}:
        raise ValueError(f"the mark has no keyword {min(unknown)}: give the options of `uroce run` "
                         'as words, as in uroce("--hosts", 2)')

    def lacks(*prefixes: str) -> bool:
        return not any(word.startswith(prefixes) for word in options)

    own = []
    if keywords.get("capture", True) and lacks("--name", "--config", "--pcap"):
        own += ["--pcap", str(folder / "capture"), "--pcap-snaplen=128", "--pcap-last=50000"]
    if lacks("--name"):
        own += ["--name", f"pytest-{uuid.uuid4().hex}"]
    return own + options


def run_pytest(item: pytest.Item, folder: Path) -> str:
    """Returns what was wrong with the run, whatever the test's own reports say."""
    config = item.config
    temp = config.option.basetemp and str(getattr(config, "_tmp_path_factory").mktemp("uroce"))
    (folder / "job").write_text(json.dumps([names_of(item), temp]))
    variables = {JOB_VARIABLE: str(folder), "UROCE_LOG": str(folder / "explanations")}
    try:
        command = ["uroce", "run", *options_of(item, folder), "--", sys.executable, "-u", "-m",
                   "pytest", "-s", *map(str, config.invocation_params.args)]
        # Files, not pipes: a server that the test leaves behind would keep those open.
        with open(folder / "stdout", "a") as stdout, open(folder / "stderr", "a") as stderr:
            status = subprocess.run(command, cwd=config.invocation_params.dir,
                                    env={**os.environ, **variables}, stdin=subprocess.DEVNULL,
                                    stdout=stdout, stderr=stderr).returncode
    except (ValueError, pytest.fail.Exception) as error:  # pytest-timeout raises the second.
        return str(error)
    if status < 0:
        return f"the test's process was ended by a signal: {signal.strsignal(-status)}"
    return {0: "", STRICT_ERRORS: "--strict has found errors"}.get(
        status, f"the test's run ended with status {status}")


def run_with_device(item: pytest.Item, folder: Path) -> list[pytest.TestReport]:
    def text_of(name: str) -> str:
        return (folder / name).read_text(errors="replace") if (folder / name).exists() else ""

    config = item.config
    problem = run_pytest(item, folder)
    reports: list[pytest.TestReport] = [
        config.hook.pytest_report_from_serializable(config=config, data=json.loads(line))
        for line in text_of("reports").splitlines()]
    finished = bool(reports) and reports[-1].when == "teardown"
    if not finished or (problem and not any(report.failed for report in reports)):
        problem = problem or ("the test ended its process" if reports else NOT_FOUND)
        reports = [report for report in reports if report.when == "setup" or report.failed]
        reports.append(failure(item, f"uroce: {problem}"))

    told = text_of("explanations")
    if any(report.failed for report in reports) and (folder / "capture").exists():
        capture = keep(folder / "capture", item)
        told += f"uroce: the packets of this test are in {capture}\n"
        reports[-1].user_properties.append(("uroce_capture", str(capture)))
    # pytest shows a section, and its JUnit file keeps it, if its name starts so.
    sections = {"Captured stdout": text_of("stdout"), "Captured stderr": text_of("stderr"),
                "Captured stderr of uroce": told}
    for report in reports:
        report.nodeid = item.nodeid
        report.sections += [(name, text) for name, text in sections.items() if text]
        if isinstance(report.longrepr, list):  # JSON has made it of a skip's tuple.
            report.longrepr = tuple(report.longrepr)
    return reports


def failure(item: pytest.Item, message: str) -> pytest.TestReport:
    return pytest.TestReport(item.nodeid, item.location, dict.fromkeys(item.keywords, 1), "failed",
                             message, "call")


def keep(capture: Path, item: pytest.Item) -> Path:
    folder = item.config.invocation_params.dir / CAPTURES
    folder.mkdir(exist_ok=True)
    name = re.sub(r"\W", "_", item.name, flags=re.ASCII)[:100]
    digest = hashlib.sha256(item.nodeid.encode()).hexdigest()[:6]
    return Path(shutil.move(capture, folder / f"{name}-{digest}.pcapng"))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "uroce(*options, capture=True): runs the test under "
                            "`uroce run` with these options, on a device of its own")
    # A pytest that the test itself starts is an outer one again.
    folder = os.environ.pop(JOB_VARIABLE, None)
    config.pluginmanager.register(Inside(config, Path(folder)) if folder else Outside())

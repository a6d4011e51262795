"""The fixtures of the integration tests. harness/ has what they return."""

import signal
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, Lab, sanitizers
from harness.site import PLACES, Site
from harness.tree import Stage

# Workers take whole files. Starting with the longest lets them all finish together.
LONG_FILES = ["test_applications.py", "test_packaging.py", "test_mpi.py", "test_verbs.py",
              "test_python_suite.py", "test_stock_programs.py", "test_transports.py",
              "test_rdma_cm.py", "test_data_checker.py"]


def pytest_configure(config):
    # `&` and nohup ignore these. Programs would inherit that, but not a handler that does nothing.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    if sanitizers.in_build():
        folder = tempfile.TemporaryDirectory(prefix="uroce-reports.")
        config.add_cleanup(folder.cleanup)
        config.sanitizer_reports = sanitizers.Reports(Path(folder.name))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: Path(item.location[0]).name not in LONG_FILES)
    if sanitizers.in_build():
        for item in items:
            for part, reason in sanitizers.UNFIT.items():
                if part in item.nodeid:
                    item.add_marker(pytest.mark.skip(f"not with sanitizers: {reason}"))


# Last, so that the engines of the test's fixtures have ended.
@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    if sanitizers.in_build() and (reports := item.config.sanitizer_reports.take()):
        pytest.fail(reports, pytrace=False)


@pytest.fixture(scope="session")
def stage():
    if not (BUILD / "bin/uroce").exists():
        pytest.exit(f"{BUILD} has no bin/uroce: run `tools/dev build`", returncode=1)
    with tempfile.TemporaryDirectory(prefix="uroce-stage.") as folder:
        yield Stage(Path(folder).resolve())


@pytest.fixture
def lab(stage):
    """Makes engines, processes and namespaces that last for one test."""
    with Lab(stage) as made:
        yield made


@pytest.fixture(scope="module")
def module_lab(stage):
    """The same, for fixtures that a file's tests share."""
    with Lab(stage) as made:
        yield made


@pytest.fixture(scope="module")
def engine(module_lab):
    """An unprivileged user's running engine, with no options, that a file's tests share."""
    return module_lab.engine().up()


@pytest.fixture(scope="module", params=PLACES)
def site(module_lab, request):
    """Engines for a server and a client: first on one host, then on two joined by veth."""
    return Site.make(module_lab, request.param)

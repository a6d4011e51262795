"""What the tests need when the build has sanitizers: their runtime, options and reports."""

import functools
import os
import re
import subprocess
from pathlib import Path

from .tree import BUILD

# Leaks and crashes count in these. Other programs leak by themselves, and some crash on purpose.
_OWN_PROGRAMS = ["uroce", "uroce-engine"]

# A frame puts these in order, which ThreadSanitizer misses, since each end of a ring has its own
# mapping: the device's accesses to the program's memory, and the look at a peer that sent a NAK.
_RACES_BY_DESIGN = "race:GuardedDma::\nrace:QpDiagnostics::PeersFailure\n"

# Parts of test ids, and why those tests cannot run with a sanitizer's runtime loaded.
UNFIT = {
    "test_a_planted_bug": "a search brings its own options for sanitizers",
    "test_the_environment_adds_to_the_users": "it compares LD_PRELOAD and ASAN_OPTIONS",
    "test_both_ends_run_under_a_watcher": "it brings a watcher of its own",
    "test_with_a_library_in_front": "the runtime has to be the allocator",
}


@functools.cache
def _setting(name: str) -> str:
    cache = BUILD / "CMakeCache.txt"
    found = re.search(rf"^{name}:\w+=(.*)$", cache.read_text(), re.M) if cache.exists() else None
    return found[1] if found else ""


def in_build() -> str:
    """The build's value for -fsanitize=, which is empty in a plain one."""
    return _setting("UROCE_SANITIZE")


@functools.cache
def preload() -> dict[str, str]:
    """The environment in which a plain program can load the provider that has ASan."""
    if "address" not in in_build():
        return {}
    path = subprocess.run([_setting("CMAKE_CXX_COMPILER"), "-print-file-name=libasan.so"],
                          check=True, capture_output=True, text=True).stdout.strip()
    return {"LD_PRELOAD": os.path.realpath(path)}


class Reports:
    """Has every process from now on report to a folder, since nobody reads an engine's output."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.chmod(0o1777)
        for program in _OWN_PROGRAMS:
            options = folder / f"{program}.options"
            options.write_text("detect_leaks=1 handle_segv=1 handle_sigbus=1 handle_abort=1")
            options.chmod(0o644)
        races = folder / "races"
        races.write_text(_RACES_BY_DESIGN)
        races.chmod(0o644)
        log = f"log_path='{folder}/report':log_exe_name=1"
        os.environ.update(
            ASAN_OPTIONS=f"{log}:detect_leaks=0:handle_segv=0:handle_sigbus=0:"
                         "allocator_may_return_null=1:verify_asan_link_order=0:"
                         f"include_if_exists='{folder}/%b.options'",
            # Beside ASan, GCC's UBSan writes only its summary to the file, and the rest to stderr.
            UBSAN_OPTIONS=f"{log}:print_summary=1:report_error_type=1:print_stacktrace=1",
            TSAN_OPTIONS=f"{log}:die_after_fork=0:handle_segv=0:handle_sigbus=0:"
                         f"allocator_may_return_null=1:suppressions='{races}'")

    def take(self) -> str:
        """Those that have come since the last call."""
        texts = []
        for path in sorted(self._folder.glob("report.*")):
            texts.append(f"{path.name}:\n{path.read_text(errors='replace')[:8000]}")
            path.unlink()
        return "\n".join(texts)

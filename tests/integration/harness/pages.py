"""Reads the commands that a page of the manual shows, and runs them as a reader would."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from .host import Host
from .lab import Lab
from .process import Process, Result


@dataclass
class Step:
    command: str
    shown: str  # The output that the page prints below it, which may be nothing.

    @property
    def builds(self) -> bool:
        return self.command.startswith("tools/dev ")


def steps(page: Path) -> list[Step]:
    """All lines of `sh` blocks, and those after a prompt in any other block."""
    found = []
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        prompt, output = ("", "") if language == "sh" else (r"\$ ", r"(?:[^$].*\n)*")
        found += re.findall(rf"^{prompt}(.+?)(?: +#.*)?\n({output})", block, re.M)
    return [Step(command, shown) for command, shown in found]


def as_pattern(shown: str) -> str:
    """The manual's output, where "..." is any text, and ids, timings and folders may differ."""
    pattern = re.escape(shown.strip()).replace(r"\.\.\.", r"[\s\S]*?")
    pattern = re.sub(r"0x[0-9a-f]+", r"0x\\w+", pattern)
    pattern = re.sub(r"((QP|PSN|pid|seed)\\ |\\#|\.(cc|h):)\d+", r"\1\\d+", pattern)
    pattern = re.sub(r"\d+\\\.\d+(?=\\ (seconds|Mbit|usec))", r"[\\d.]+", pattern)
    return pattern.replace("tests/bugs/", r"\S*tests/bugs/")


def reader(lab: Lab) -> Host:
    """An unprivileged user, in a folder with the checkout's examples and sample captures."""
    # In a namespace, the default engine and the fixed ports meet nobody else's.
    user = lab.unprivileged(lab.namespace())
    user.engine(name="default")  # Stopped at the end, should a command fail.
    for folder in ("examples", "pcaps"):
        (lab.folder / folder).symlink_to(lab.source(folder))
    return user


def follow(user: Host, page: Sequence[Step]) -> Iterator[Result]:
    """Runs the steps but those that build, and yields how each command ended.

    Each line that a step shows must appear: from its own command, or from the server that an
    earlier step left in the background. That server ends with the next command that succeeds.
    """
    server: Process | None = None
    for step in page:
        if step.builds:
            continue
        if step.command.endswith("&"):
            assert server is None
            server = _start_server(user, step)
            continue
        result = user.run("sh", "-c", step.command, status=None)
        for line in step.shown.splitlines():
            if not re.search(as_pattern(line), result.output):
                assert server, f"expected {line!r}:\n{result}"
                _expect_of_server(server, line, result)
        yield result
        if server and result.status == 0:
            yield server.wait(status=None)
            server = None
    assert server is None


def _start_server(user: Host, step: Step) -> Process:
    server = user.start("sh", "-c", step.command.removesuffix("&"))
    if port := re.search(r" -p (\d+)", step.command):
        server.wait_for_port(int(port[1]))
    else:
        server.wait_for_output(step.shown)
    return server


def _expect_of_server(server: Process, line: str, client: Result) -> None:
    server.wait_until(lambda: re.search(as_pattern(line), server.so_far().output),
                      f"the line {line!r}, which is not in:\n{client}\nnor in the server's output")

"""Runs every command that README.md shows, as printed."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import SOURCE, debian, pages
from harness.installed import use_everything, using
from harness.lab import NOBODY

BUILD_TIMEOUT = 3600
HOME = Path("/home/user")
CHECKOUT = HOME / "uroce"
STEPS = pages.steps(SOURCE / "README.md")
FIRST_STEPS = [step.command for step in STEPS if step.builds]


@pytest.mark.ci
def test_every_command_after_the_first_steps(lab):
    results = list(pages.follow(pages.reader(lab), STEPS))
    assert len(results) == len(STEPS) - len(FIRST_STEPS) > 0
    assert not [result for result in results if result.status != 0]


@pytest.fixture(scope="module")
def root(module_lab):
    """A minimal Debian that has gained nothing but a clone of the last commit."""
    made = debian.fresh_root(module_lab)
    subprocess.run(["git", "clone", "--quiet", SOURCE.as_uri(), f"{made}{CHECKOUT}"], check=True)
    return made


def in_checkout(lab, root, command):
    """Runs it as root, with none of this machine's variables."""
    return debian.inside(root, lab.local).run(
        "env", "-i", "-C", CHECKOUT, "HOME=/root", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "sh", "-c",
        command, timeout=BUILD_TIMEOUT)


@pytest.fixture(scope="module")
def demo(module_lab, root):
    """The first command. Its build takes minutes, so the tests below share it."""
    return in_checkout(module_lab, root, FIRST_STEPS[0])


@pytest.mark.soak
def test_the_demo_in_a_minimal_debian(demo):
    assert all(words in demo.stdout for words in ("PORT_ACTIVE", "1000 iters", "BW average"))


@pytest.mark.soak
def test_the_other_first_steps_in_a_minimal_debian(module_lab, root, demo):
    [command] = FIRST_STEPS[1:]
    output = in_checkout(module_lab, root, command).stdout
    print(output[-4000:])
    assert "100% tests passed" in output and re.search(r"\d{3} passed", output)


# It comes last, so that its package cannot hide one that tools/dev forgets.
@pytest.mark.soak
def test_that_build_in_a_home_prefix_with_a_space(lab, root, demo):
    debian.inside(root, lab.local).run("sh", "-c", f"{debian.APT_INSTALL} rdmacm-utils",
                                       timeout=600)
    prefix = HOME / "my tools"
    # The install leaves its list of files in the build folder.
    in_checkout(lab, root, f"chown -R {NOBODY} {HOME} build")
    user = lab.unprivileged(debian.inside(root, lab.namespace()))
    user.run("cmake", "--install", CHECKOUT / "build", "--prefix", prefix)
    checkout = Path(f"{root}{CHECKOUT}")
    away = checkout.rename(root.with_name("away"))
    try:
        use_everything(using(prefix, user))
    finally:
        away.rename(checkout)

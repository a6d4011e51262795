"""Follows docs/tutorial.md: each command as printed, and each line of output that it shows."""

import pytest

from harness import SOURCE, pages

STEPS = pages.steps(SOURCE / "docs/tutorial.md")


@pytest.mark.ci
def test_every_command_prints_what_is_shown(lab):
    user = pages.reader(lab)
    before = set(lab.folder.iterdir())
    failed = [result for result in pages.follow(user, STEPS) if result.status != 0]
    # On purpose: the sender that gives up, its receiver, and the check of a bad capture.
    assert [result.status for result in failed] == [1, 1, 1], failed
    for result, words in zip(failed, ("retry counter exceeded", "Flushed", "Does not conform")):
        assert words in result.output, result
    assert set(lab.folder.iterdir()) == before


def test_it_builds_as_the_readme_does():
    """test_readme.py runs the README's first command in a minimal Debian."""
    first = pages.steps(SOURCE / "README.md")[0]
    assert [step for step in STEPS if step.builds] == [first] == STEPS[:1]

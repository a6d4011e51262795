"""The page that `uroce check --html` writes."""

import os
import subprocess
from html.parser import HTMLParser

import pytest

from harness import BUILD, SOURCE

HOSTILE_NAME = "<img src=x onerror=alert(1)><script>'\"&amp;.pcap"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements = []
        self.texts = []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def count(self, tag, style=None):
        return sum(name == tag and style in (None, attributes.get("class"))
                   for name, attributes in self.elements)


def check(*arguments):
    return subprocess.run([BUILD / "bin/uroce", "check", *arguments], capture_output=True,
                          text=True, timeout=60)


@pytest.fixture
def report(tmp_path):
    """Of a capture with loss, a last frame whose ICRC is wrong, and markup for a name."""
    damaged = bytearray((SOURCE / "pcaps/rc-write-loss.pcap").read_bytes())
    damaged[-1] ^= 1
    (tmp_path / HOSTILE_NAME).write_bytes(damaged)
    result = check(tmp_path / HOSTILE_NAME, "--html", tmp_path / "report.html")
    assert result.returncode == 1, result
    return tmp_path / "report.html"


def assert_shows_the_capture(page):
    assert "1 violation" in page.texts
    assert any(text.endswith(HOSTILE_NAME) for text in page.texts)
    assert page.count("svg", "plot") == page.count("path", "mark") == 1
    assert page.count("svg", "ladder") == page.count("g", "subject") >= 2
    assert (page.count("script"), page.count("img"), page.count("link")) == (2, 0, 0)


def test_the_page_stands_alone_and_keeps_a_file_name_as_text(report):
    page = Page(report.read_text())
    assert_shows_the_capture(page)
    for _, attributes in page.elements:
        assert "src" not in attributes and attributes.get("href", "#").startswith("#")


def test_the_capture_is_never_overwritten(tmp_path):
    capture = tmp_path / "t.pcap"
    capture.write_bytes(original := (SOURCE / "pcaps/rc-send.pcap").read_bytes())
    result = check(capture, "--html", capture)
    assert result.returncode == 2 and "--html" in result.stderr
    assert capture.read_bytes() == original


def test_an_option_is_not_taken_for_the_file_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = check(SOURCE / "pcaps/rc-send.pcap", "--html", "--json")
    assert result.returncode != 0 and "needs a file name" in result.stderr
    assert not list(tmp_path.iterdir())


def open_in_chromium(report):
    shown = subprocess.run(
        ["chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
         "--disable-background-networking", "--disable-component-update", "--disable-sync",
         f"--user-data-dir={report.parent / 'profile'}", *(["--no-sandbox"] * (os.geteuid() == 0)),
         "--dump-dom", report.as_uri()], capture_output=True, text=True, check=True, timeout=120)
    return Page(shown.stdout)


@pytest.mark.ci
def test_chromium_opens_the_page(report):
    assert_shows_the_capture(open_in_chromium(report))


@pytest.mark.ci
def test_a_reader_goes_from_a_finding_to_its_frames_and_zooms(report):
    steps = """<script>
        const note = () => document.body.append(document.createElement('hr'),
            'NOTE ' + document.getElementById('shown').textContent);
        document.querySelector('details[open] button').click();
        note();
        for (let i = 0; i < 6; ++i) document.getElementById('closer').click();
        note();
        </script>"""
    report.write_text(report.read_text() + steps)
    page = open_in_chromium(report)
    assert [text.split()[1] for text in page.texts if text.startswith("NOTE")] == ["9", "1"]
    assert page.count("tr", "chosen") == 1
    assert any(text.startswith("RC_ACKNOWLEDGE qp=17 psn=105") for text in page.texts[-20:])

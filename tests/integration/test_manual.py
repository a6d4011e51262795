"""What the manual points to exists: pages, headings, source files and the names in them."""

import re

from harness import SOURCE

PAGES = sorted([*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md"), SOURCE / "examples/README.md",
                SOURCE / "pcaps/README.md"])
FOLDERS = ("capture_file|cmake|dev|docs|examples|faults|packaging|pcaps|pmd|profiles|roce|sim|"
           "tests|tools|verbs_provider")
SOURCE_PATH = re.compile(rf"(?<![\w/.$-])(?:{FOLDERS})/[\w./*-]*(?<!\.)")
# Such as "`Refuse` or `Fail` in `verbs_provider/verbs/verb.h`".
NAMES_IN_FILE = re.compile(r"((?:`\w+`(?:,| and| or)? )+)in `([\w/]+\.\w+)`")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """Each relative link as a file and an anchor, which may be empty."""
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def test_each_link_leads_to_a_file_and_a_heading():
    found = [(page.name, *link) for page in PAGES for link in links(page)]
    assert len(found) > 50
    assert not [(page, file, anchor) for page, file, anchor in found
                if not file.exists() or anchor and anchor not in anchors(file)]


def test_the_readme_leads_to_each_page():
    assert not set(SOURCE.glob("docs/*.md")) - {file for file, _ in links(SOURCE / "README.md")}


def test_each_source_path_exists():
    found = [(page.name, path) for page in PAGES for path in SOURCE_PATH.findall(page.read_text())]
    assert len(found) > 50
    # NAME stands for a name of the reader's choice.
    assert not [(page, path) for page, path in found
                if not any(SOURCE.glob(re.sub(r"/NAME\b.*", "", path)))]


def test_each_name_is_in_the_file_that_is_given_for_it():
    found = [(name, file) for page in PAGES for names, file in NAMES_IN_FILE.findall(prose(page))
             if SOURCE_PATH.match(file) for name in re.findall(r"`(\w+)`", names)]
    assert len(found) > 30
    assert not [(name, file) for name, file in found
                if not re.search(rf"\b{name}\b", (SOURCE / file).read_text())]

"""docs/log-codes.md has a row for each code that the log can hold, and for no other."""

import re

from harness import SOURCE

ROWS = dict(re.findall(r"^\| `([a-z0-9-]+)` \|(.*)", (SOURCE / "docs/log-codes.md").read_text(),
                       re.M))
CLAUSES = re.findall(r'^    \{"([\w-]+)[^"]*", "(.*)"\},$',
                     (SOURCE / "roce/reasons/table.h").read_text(), re.M)
# The ways in which the sources begin an Explanation, or one of its details.
WRITTEN_CODE = re.compile(r'(?:\b(?:Say\w*|Note\w*|Pack|details\.push_back)\(\s*|'
                          r'Explanation \w+)\{\s*(?:\.code = )?"([^"]+)"')


def test_each_code_has_a_row_and_each_row_a_code():
    written = {code for folder in ("roce", "pmd", "verbs_provider")
               for path in (SOURCE / folder).rglob("*.cc")
               for code in WRITTEN_CODE.findall(path.read_text())}
    assert written | {code for code, _ in CLAUSES} == set(ROWS)


def test_a_row_names_each_field_of_its_reason():
    fields = [(code, name) for code, english in CLAUSES for name in re.findall(r"\{(\w+)", english)]
    assert len(fields) > 100
    assert not [(code, name) for code, name in fields if f"`{name}`" not in ROWS[code]]
    assert not {name for _, name in fields} & {"time_us", "program", "pid", "code", "qp",
                                               "details", "message"}

"""Every message that the manual quotes exists in a string literal of the source."""

import re

import pytest

from support.paths import REPOSITORY

STRING = r'"(?:[^"\\\n]|\\.)*"'
# Comments and character constants are matched only so that their quotes start no string.
C_TOKEN = re.compile(rf"/\*.*?\*/|'(?:[^'\\]|\\.)+'|((?:{STRING}\s*(?:PRI\w+\s*)?)+)", re.S)
PRINTF_CONVERSION = re.compile(r"%[-\d.*]*[hljz]*[a-z]")


def extract_messages(source):
    """Returns the string literals of C `source`, with adjacent ones joined and "..." in place of
    each printf conversion."""
    literals = (re.sub(r"PRI(\w)\w+", r'"\1"', token) for token in C_TOKEN.findall(source) if token)
    texts = ("".join(part[1:-1] for part in re.findall(STRING, literal)) for literal in literals)
    return [PRINTF_CONVERSION.sub("...", text) for text in texts]


def read_page(name):
    return (REPOSITORY / "docs" / name).read_text()


@pytest.fixture(scope="module")
def source_messages():
    return [message for path in REPOSITORY.glob("src/**/*.c")
            for message in extract_messages(path.read_text())]


def test_messages_are_extracted_from_literals_and_not_from_comments():
    source = r'''/* "comment" */ if (c == '"') log("%.*s lost %" PRIu64 " of "
                                                   "%zu lines", "other");'''
    assert extract_messages(source) == ["... lost ... of ... lines", "other"]


def test_troubleshooting_messages_exist_in_the_source(source_messages):
    page = read_page("troubleshooting.md")
    tables = re.findall(r"^\| Message \|.*\n.*\n((?:\|.*\n)+)", page, re.M)
    quoted = [row.split("`")[1] for table in tables for row in table.splitlines()]
    assert quoted
    source_text = "\n".join(source_messages)
    assert [message for message in quoted if message not in source_text] == []


@pytest.mark.parametrize("page_name, pattern", [
    ("api.md", r'"detail":"(.*?)"'),
    ("monitoring.md", r"reactord\[\d+\]: \w+: (.*)"),
], ids=["problem_detail", "error_log_line"])
def test_example_output_matches_a_source_message(source_messages, page_name, pattern):
    example = re.search(pattern, read_page(page_name))[1]
    # A message that starts with a conversion, such as "%s: %s", would match almost any example.
    candidates = [message for message in source_messages if message[:10] == example[:10]]
    assert any(re.fullmatch(".+".join(map(re.escape, message.split("..."))), example)
               for message in candidates)

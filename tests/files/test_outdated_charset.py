"""Content that is evidently UTF-8 overrides a declaration of another encoding."""

import pytest

PAGE = "<meta charset=iso-8859-1><p>café</p>"


@pytest.mark.parametrize("name, content, expected_type", [
    ("page.html", PAGE.encode(), "text/html; charset=utf-8"),
    ("style.css", '@charset "iso-8859-1"; /* café */'.encode(), "text/css; charset=utf-8"),
    ("page.html", PAGE.encode("latin-1"), "text/html"),
    ("page.html", (PAGE + "Ã©Ã©").encode("latin-1"), "text/html"),
    ("page.html", "<meta charset=iso-2022-jp>日本語".encode("iso-2022-jp"), "text/html")])
def test_declaration_applies_unless_content_is_valid_utf8(start, name, content, expected_type):
    daemon = start("[route /]\nfiles = www", files={f"www/{name}": content})
    assert daemon.client().get(f"/{name}").headers["content-type"] == expected_type

import shutil
import subprocess

import pytest

from support.paths import REPOSITORY, write_files


@pytest.mark.parametrize("path, include, expected_error", [
    ("net/a.c", '"base/str.h"', None),
    ("net/a.c", '"net/a.h"', None),
    ("tls/tls.c", "<openssl/ssl.h>", None),
    ("net/a.h", '"http/exchange.h"', "not below"),
    ("http1/a.c", '"handlers/handlers.h"', "not below"),
    ("net/a.c", '"../http/exchange.h"', "by its path"),
    ("http1/a.c", "<llhttp.h>", "belongs in"),
    ("extra/a.c", "<stdio.h>", "no layer"),
])
def test_includes_are_checked(tmp_path, path, include, expected_error):
    write_files(tmp_path, {f"src/{path}": f"#include {include}\n", "scripts/": None})
    script = shutil.copy(REPOSITORY / "scripts/check-layers", tmp_path / "scripts")
    result = subprocess.run([script], capture_output=True, text=True)
    assert result.returncode == (1 if expected_error else 0)
    assert expected_error in result.stderr if expected_error else not result.stderr

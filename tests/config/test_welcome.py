"""conf/reactord.ini and its site, as scripts/run serves them."""

import hashlib
import shutil

from support.browser import render_page
from support.paths import REPOSITORY


def test_welcome_page_shows_a_digest_from_the_hash_api(start):
    daemon = start(launch=False)
    shutil.copytree(REPOSITORY / "conf", daemon.dir, dirs_exist_ok=True,
                    copy_function=shutil.copyfile)
    for directory in (daemon.dir, daemon.dir / "welcome"):
        directory.chmod(0o755)
    daemon.config.write_text(daemon.config.read_text().replace(":8080", f":{daemon.port}"))
    daemon.launch()
    page, console = render_page(daemon.url())
    assert f"sha256 {hashlib.sha256(b'abc').hexdigest()}" in page
    assert daemon.url("") in page
    assert console == []
    assert daemon.client().get("/health").status == 200

"""Which ini file `reload`, `upgrade` and `status` use."""

import pytest

from support.daemon import run_reactord

INI = "[server]\ncontrol = control.sock ; relative\n[route /]\nrespond = hello\n"


@pytest.mark.parametrize("command", ["reload", "upgrade"])
@pytest.mark.parametrize("flags", [[], ["--control", "control.sock"]])
def test_another_ini_file_is_rejected(start, command, flags):
    daemon = start(INI)
    daemon.write({"other.ini": daemon.config.read_text().replace("hello", "other")})
    result = run_reactord(command, "-c", "other.ini", *flags, cwd=daemon.dir)
    assert (result.returncode, result.stdout) == (1, "")
    assert "other.ini is not the ini file" in result.stderr and str(daemon.config) in result.stderr
    assert "generation 1," in daemon.run_command("status").stdout


def test_another_path_to_the_same_ini_file_is_accepted(start):
    daemon = start(INI)
    (daemon.dir / "link.ini").symlink_to(daemon.config)
    assert run_reactord("reload", "-c", "link.ini", cwd=daemon.dir).returncode == 0


@pytest.mark.parametrize("error", [
    "no equals sign", "[route /a", "[server]\nworkers = many", "[unknown]\ncontrol = other.sock",
    "\x01"])
@pytest.mark.parametrize("template", ["{error}\n{ini}", "{ini}\n{error}"])
def test_status_ignores_errors_on_other_lines(start, error, template):
    daemon = start(INI)
    daemon.config.write_text(template.format(ini=daemon.config.read_text(), error=error))
    assert daemon.run_command("reload").returncode == 1
    result = daemon.run_command("status")
    assert result.returncode == 0 and f"pid {daemon.pid}" in result.stdout

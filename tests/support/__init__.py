"""Shared test helpers. conftest.py exposes them as fixtures."""

import pytest

pytest.register_assert_rewrite("support.daemon", "support.raw_connection", "support.client",
                               "support.scenarios", "support.faults")

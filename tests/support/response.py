"""A protocol-independent HTTP response."""

import json


class Truncated(Exception):
    """The connection or stream ended, or was reset, before the response was complete."""


class Headers:
    """Headers in the order received. Names are case-insensitive; `get` fails on a repeated one."""

    def __init__(self, pairs):
        self.pairs = [(name.lower(), value) for name, value in pairs]

    def all(self, name):
        return [value for key, value in self.pairs if key == name.lower()]

    def get(self, name, default=None):
        values = self.all(name)
        assert len(values) <= 1, f"{name} is repeated: {values}"
        return values[0] if values else default

    def __getitem__(self, name):
        assert name in self, f"no {name} in {self}"
        return self.get(name)

    def __contains__(self, name):
        return bool(self.all(name))

    def __repr__(self):
        return repr(self.pairs)


class Response:
    def __init__(self, status, headers, fragments):
        self.status = status
        self.headers = headers
        self.fragments = fragments  # yields the body as it arrives; raises Truncated
        self._body = None

    def read(self):
        """Returns the part of the body that was not consumed through `fragments`."""
        if self._body is None:
            self._body = b"".join(self.fragments)
        return self._body

    body = property(read)

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)

    def __repr__(self):
        return f"<{self.status} {self.headers} {(self._body or b'')[:200]}>"

"""Helpers that start a store and inspect its directory."""

import base64
import hashlib
import os

OPEN_STORE = "[route /]\nstore = store\nanonymous_writes = on\n"


def start_store(start, ini=OPEN_STORE, files=None, **options):
    """Starts a daemon whose workers may write to every directory tree named "store*"."""
    daemon = start(ini, files={"store/": ""} | (files or {}), launch=False)
    for root in daemon.dir.glob("store*"):
        for directory, _, _ in os.walk(root):
            os.chmod(directory, 0o777)
    daemon.store = daemon.dir / "store"
    daemon.launch(**options)
    return daemon


def read_tree(directory):
    """Returns {relative path: content}. An empty directory, except .uploads, maps to None."""
    tree = {}
    for parent, subdirectories, names in os.walk(directory):
        relative_path = os.path.relpath(parent, directory)
        if not subdirectories and not names and relative_path not in (".", ".uploads"):
            tree[relative_path] = None
        for name in names:
            try:
                with open(os.path.join(parent, name), "rb") as file:
                    tree[os.path.normpath(os.path.join(relative_path, name))] = file.read()
            except FileNotFoundError:
                pass
    return tree


def list_staged_uploads(store):
    """Returns the names of the uploads in progress."""
    try:
        return os.listdir(store / ".uploads")
    except FileNotFoundError:
        return []


def get_base64_digest(algorithm, body):
    return base64.b64encode(hashlib.new(algorithm, body).digest()).decode()


def format_put_headers(target, length, headers=None):
    all_headers = {"Host": "localhost", "Content-Length": length} | (headers or {})
    lines = [f"PUT {target} HTTP/1.1", *(f"{name}: {value}" for name, value in all_headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()

"""Password file lines and Authorization headers."""

import base64
import ctypes
import random

_libcrypt = ctypes.CDLL("libcrypt.so.1")
_libcrypt.crypt.restype = _libcrypt.crypt_gensalt.restype = ctypes.c_char_p
_salts = random.Random(1)  # every pytest worker must collect the same parameters


def make_password_line(user, password, scheme="$2y$", cost=4):
    salt = _libcrypt.crypt_gensalt(scheme.encode(), ctypes.c_ulong(cost), _salts.randbytes(16), 16)
    return f"{user}:{_libcrypt.crypt(password.encode(), salt).decode()}\n"


def make_basic_auth(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def make_bearer_auth(token):
    return {"Authorization": f"Bearer {token}"}

"""Credentials that are nested in a target or a referer reach neither log."""

import json
import random
import urllib.parse

from support.accounts import make_basic_auth, make_password_line

ENCODERS = [
    lambda text: json.dumps({"payload": text}),
    lambda text: "https://a.test/?" + urllib.parse.urlencode({"next": text}),
    lambda text: urllib.parse.urlencode({"a": 1, "form": text})]
SECRET = 'hunter2 "&,}\\%22 hunter2'


def test_nested_credentials_are_redacted(start):
    daemon = start("[route /]\nrespond = ok")
    client, generator = daemon.client(), random.Random(1)
    for _ in range(100):
        text = generator.choice([
            json.dumps({"zipcode": "visible", "password": SECRET},
                       indent=generator.choice([None, 1])),
            json.dumps({"zipcode": "visible", "input": {"apiKey": [SECRET]}}),
            urllib.parse.urlencode({"sort_key": "visible", "token": SECRET}),
            f"visible://jo:{urllib.parse.quote(SECRET, safe='')}@a.test/"])
        for encode in generator.choices(ENCODERS, k=generator.randrange(4)):
            text = encode(text)
        target = "/?" + urllib.parse.urlencode({"variables": text})
        assert client.get(target, {"Referer": "https://a.test" + target}).status == 200
    daemon.stop()
    assert "hunter2" not in daemon.stdout
    assert daemon.stdout.count("visible") == 200


def test_error_log_redacts_the_path(start):
    daemon = start("[route /]\nrespond = ok\nbasic_auth = users",
                   {"users": make_password_line("a", "b")})
    daemon.client().get("/fetch/ftp%3A%2F%2Fjo%3Ahunter2%40a.test/token=hunter2",
                        make_basic_auth("a", "c"))
    daemon.wait_for_log("wrong credentials for GET /fetch/.*REDACTED%40a.test/token=REDACTED")

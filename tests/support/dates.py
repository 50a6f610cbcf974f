"""A file's Last-Modified date validates only after the second of its last change has ended."""

from support.waiting import wait_until


def wait_for_valid_date(client, target):
    """Returns the Last-Modified date of `target`, once If-Modified-Since with it gets 304."""
    def get_valid_date():
        date = client.head(target).headers["last-modified"]
        return client.head(target, {"If-Modified-Since": date}).status == 304 and date
    return wait_until(get_valid_date, f"a valid Last-Modified date for {target}")

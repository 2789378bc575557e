import time


def wait_for(predicate, timeout=30.0, interval=0.05, what=None):
    """Return the predicate's first true result; raise TimeoutError if none comes in time."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        if time.monotonic() > deadline:
            what = what or getattr(predicate, "__qualname__", predicate)
            raise TimeoutError(f"waited {timeout:g} s for {what}; last result: {result!r}")
        time.sleep(interval)
    return result

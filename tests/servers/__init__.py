"""Real servers and `stream-app` processes for tests and benchmarks."""

from tests.servers.waiting import wait_for

__all__ = ["wait_for"]

"""Servers shared by the whole run. A test that stops or breaks a server starts its own."""

import os

import pytest

from stream_app.demo.servers import embedded_kafka
from tests.servers.app import isolated_settings
from tests.servers.broker import Broker, EmbeddedBroker
from tests.servers.kafka import ApacheKafka, missing_tools
from tests.servers.redis import RedisServer

RUNNING_BROKER = os.environ.get("STREAM_APP_TEST_KAFKA")
IN_CI = os.environ.get("CI", "").lower() == "true"


@pytest.fixture(scope="session")
def needs_java():
    """For tests that start an `ApacheKafka` of their own."""
    if missing := missing_tools():
        reason = f"Apache Kafka needs Java 17 and Maven; not on PATH: {', '.join(missing)}"
        (pytest.fail if IN_CI else pytest.skip)(reason)


@pytest.fixture(scope="session")
def apache_kafka(request):
    if RUNNING_BROKER:
        yield Broker(RUNNING_BROKER)
    else:
        request.getfixturevalue("needs_java")
        with ApacheKafka() as broker:
            yield broker


@pytest.fixture(scope="session")
def kafka(request):
    """Apache Kafka where it can run, else the embedded broker."""
    if RUNNING_BROKER or IN_CI or not missing_tools():
        yield request.getfixturevalue("apache_kafka")
    else:
        with embedded_kafka() as address:
            yield EmbeddedBroker(address)


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The shared Redis, emptied for this test."""
    with redis_server.client() as client:
        client.flushdb()
    return redis_server.url


@pytest.fixture
def settings(kafka, redis_server):
    """The shared servers under a fresh namespace. No topic exists yet."""
    return isolated_settings(kafka, redis_server.url)

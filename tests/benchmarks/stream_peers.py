"""The other ways to build this job, each as its own documentation would have it.

    python stream_peers.py PEER KAFKA TOPIC EVENTS REDIS_PORT

Runs in the peers' environment. Prints its CPU seconds from the first event to the last, and its
counts. Nothing here imports the product.
"""

import json
import os
import sys
import time
import uuid
from collections import Counter


class Meter:
    def __init__(self, events):
        self.left, self.began, self.counts = events, None, Counter()

    def tick(self):
        self.began = self.began or time.process_time()
        self.left -= 1
        if not self.left:
            cpu = time.process_time() - self.began
            counts = [[*key, count] for key, count in self.counts.items()]
            os.write(1, json.dumps({"cpu": cpu, "counts": counts}).encode() + b"\n")
            os._exit(0)


def run_faust(kafka, topic, handle):
    import faust

    app = faust.App(
        f"peer-{uuid.uuid4().hex}",
        broker=f"kafka://{kafka}",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
    )

    @app.agent(app.topic(topic, key_serializer="raw", value_serializer="json"))
    async def consume(stream):
        async for event in stream:
            if pending := handle(event):
                await pending

    faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()


def stock_faust(kafka, topic, meter, _):
    """Only decodes. Its one count is of events."""

    def handle(event):
        meter.counts["events",] += "user_id" in event
        meter.tick()

    run_faust(kafka, topic, handle)


def textbook(kafka, topic, meter, redis_port):
    """Stock Faust, Redis calls for each event, and bayesian-testing after each event."""
    from bayesian_testing.experiments import BinaryDataTest
    from redis.asyncio import Redis

    redis = Redis(host="127.0.0.1", port=redis_port, decode_responses=True)

    async def handle(event):
        user, key = event["user_id"], None
        if event["type"] == "exposure":
            if await redis.hsetnx("variant", user, event["variant"]):
                key = ("e0", event["variant"], "users")
        elif (variant := await redis.hget("variant", user)) and await redis.sadd("converted", user):
            key = ("e0", variant, "conversions")
        if key:
            meter.counts[key] = await redis.hincrby("counts", ":".join(key[1:]))
        counts, test = await redis.hgetall("counts"), BinaryDataTest()
        for variant in ("v0", "v1"):
            users, conversions = (
                int(counts.get(f"{variant}:{n}", 0)) for n in ("users", "conversions")
            )
            test.add_variant_data_agg(variant, max(1, users), conversions, a_prior=1, b_prior=1)
        test.evaluate()
        meter.tick()

    run_faust(kafka, topic, handle)


def quix(kafka, topic, meter, _, changelog=True):
    """Only deduplicates by user, in its keyed state, and counts."""
    from quixstreams import Application

    def count(event, state):
        if event["type"] == "exposure":
            if not state.exists("variant"):
                state.set("variant", event["variant"])
                meter.counts["e0", event["variant"], "users"] += 1
        elif (variant := state.get("variant")) and not state.exists("converted"):
            state.set("converted", True)
            meter.counts["e0", variant, "conversions"] += 1
        meter.tick()

    app = Application(
        broker_address=kafka,
        consumer_group=f"peer-{uuid.uuid4().hex}",
        auto_offset_reset="earliest",
        use_changelog_topics=changelog,
        loglevel="ERROR",
    )
    app.dataframe(app.topic(topic, value_deserializer="json")).update(count, stateful=True)
    app.run()


def quix_without_changelog(*arguments):
    quix(*arguments, changelog=False)


if __name__ == "__main__":
    peer, kafka, topic, events, redis_port = sys.argv[1:]
    globals()[peer](kafka, topic, Meter(int(events)), int(redis_port))

"""Runs librdkafka's mock cluster until killed, after printing its address."""

from confluent_kafka import Producer


def main() -> None:
    # The cluster lives inside the client that asks for it.
    host = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    (broker,) = host.list_topics(timeout=10).brokers.values()
    print(f"listening on {broker.host}:{broker.port}", flush=True)
    while True:
        host.poll(1)


if __name__ == "__main__":
    main()

"""Runs librdkafka, through confluent-kafka."""

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

import driver


def emit(m):
    if m.error():
        raise KafkaException(m.error())
    driver.emit(m.topic(), m.partition(), m.offset(), m.timestamp()[1], m.leader_epoch(), m.key(), m.value(), m.headers())


def read(address, isolation, spans):
    consumer = Consumer({
        "bootstrap.servers": address, "isolation.level": isolation, "auto.offset.reset": "error", "check.crcs": True,
        "group.id": "required-but-unused", "enable.auto.commit": False, "enable.partition.eof": True,
    })
    starts = []
    for topic, partition, seek, value in spans:
        start = TopicPartition(topic, partition, OFFSET_BEGINNING if seek == "start" else value)
        starts += consumer.offsets_for_times([start]) if seek == "time" else [start]
    consumer.assign(starts)
    left = {span[:2] for span in spans}
    while left:
        m = consumer.poll()
        if m.error() and m.error().code() == KafkaError._PARTITION_EOF:
            left.discard((m.topic(), m.partition()))
        else:
            emit(m)
    consumer.close()


def read_in_group(address, group, topic, count):
    consumer = Consumer({
        "bootstrap.servers": address, "isolation.level": "read_uncommitted", "auto.offset.reset": "earliest",
        "group.id": group, "enable.auto.commit": False,
    })
    consumer.subscribe([topic])
    for _ in range(count):
        emit(consumer.poll())
    consumer.commit(asynchronous=False)
    consumer.close()


driver.serve(read, read_in_group)

"""Runs kafka-python."""

from kafka import KafkaConsumer, TopicPartition

import driver


def poll(consumer, limit=None, timeout_ms=100):
    records = [r for batch in consumer.poll(timeout_ms, limit).values() for r in batch]
    for r in records:
        driver.emit(r.topic, r.partition, r.offset, r.timestamp, r.leader_epoch, r.key, r.value, r.headers)
    return len(records)


def read(address, isolation, spans):
    consumer = KafkaConsumer(bootstrap_servers=address, isolation_level=isolation, auto_offset_reset="none")
    partitions = [TopicPartition(*span[:2]) for span in spans]
    consumer.assign(partitions)
    ends = consumer.end_offsets(partitions)
    for partition, (_, _, seek, value) in zip(partitions, spans):
        if seek == "start":
            consumer.seek_to_beginning(partition)
        elif seek == "offset":
            consumer.seek(partition, value)
        else:
            consumer.seek(partition, consumer.offsets_for_times({partition: value})[partition].offset)
    while any(consumer.position(partition) < end for partition, end in ends.items()):
        poll(consumer)
    consumer.close()


def read_in_group(address, group, topic, count):
    consumer = KafkaConsumer(topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest", enable_auto_commit=False)
    while count > 0:
        # kafka-python 3.0.13 never takes up its assignment if the join ends between two polls.
        count -= poll(consumer, count, timeout_ms=100_000)
    consumer.commit()
    consumer.close()


driver.serve(read, read_in_group)

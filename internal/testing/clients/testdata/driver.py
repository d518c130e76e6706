"""What the Python drivers share. driver_test.go describes their input and output."""

import base64
import json
import sys


def wrap(data):
    return None if data is None else {"base64": base64.b64encode(data).decode()}


def emit(topic, partition, offset, timestamp, leader_epoch, key, value, headers):
    print(json.dumps({
        "topic": topic, "partition": partition, "offset": offset, "timestamp": timestamp, "leader_epoch": leader_epoch,
        "key": wrap(key), "value": wrap(value), "headers": [{"key": k, "value": wrap(v)} for k, v in headers or []],
    }))


def serve(read, read_in_group):
    for line in sys.stdin:
        command, address, *words = line.split()
        if command == "read":
            spans = [word.split(",") for word in words[1:]]
            read(address, words[0], [(topic, int(partition), seek, int(value)) for topic, partition, seek, value in spans])
        else:
            read_in_group(address, words[0], words[1], int(words[2]))
        print(flush=True)

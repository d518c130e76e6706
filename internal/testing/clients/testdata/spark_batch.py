"""Usage: spark_batch.py SCRIPT ADDRESS TOPICS TABLE

Runs the manual's script with the other arguments. It then prints the number of tasks
that wrote records to the table, and the records.
"""

import runpy
import sys

from pyspark.sql import functions

import driver

sys.argv = sys.argv[1:]
job = runpy.run_path(sys.argv[0], run_name="__main__")
records = (
    job["spark"].read.parquet(job["table"])
    .withColumn("timestamp", functions.unix_millis("timestamp"))
    .withColumn("file", functions.input_file_name())
)
rows = sorted(records.collect(), key=lambda r: (r.topic, r.partition, r.offset))
print(len({r.file for r in rows}))  # each task writes one
for r in rows:
    driver.emit(r.topic, r.partition, r.offset, r.timestamp, -1, r.key, r.value, r.headers)

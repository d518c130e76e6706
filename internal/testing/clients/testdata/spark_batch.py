"""Usage: spark_batch.py ADDRESS ISOLATION TOPICS MIN_PARTITIONS

Reads the topics with Spark, and prints the number of tasks and then the records.
"""

import sys

from pyspark.sql import SparkSession, functions

import driver

address, isolation, topics, min_partitions = sys.argv[1:]
spark = SparkSession.builder.getOrCreate()
records = (
    spark.read.format("kafka")
    .option("kafka.bootstrap.servers", address)
    .option("kafka.isolation.level", isolation)
    .option("subscribe", topics)
    .option("minPartitions", min_partitions)
    .option("includeHeaders", "true")
    .load()
    .withColumn("timestamp", functions.unix_millis("timestamp"))
    .withColumn("task", functions.spark_partition_id())
)
rows = sorted(records.collect(), key=lambda r: (r.topic, r.partition, r.offset))
print(len({r.task for r in rows}))
for r in rows:
    driver.emit(r.topic, r.partition, r.offset, r.timestamp, -1, r.key, r.value, r.headers)

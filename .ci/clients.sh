#!/usr/bin/env bash
# Usage: .ci/clients.sh [spark]
#
# Installs the Python Kafka clients that tests run through the gateway, and the readers
# of exports, and prints the folder to put in KTIER_CLIENTS. With "spark" it installs PySpark
# and its Kafka connector instead, and prints the folder to put in KTIER_SPARK.
set -euo pipefail

cache=${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/ktier
spark_version=4.3.0

if [[ ${1:-} == spark ]]; then
	dir=$cache/spark
	packages=("pyspark==$spark_version")
else
	dir=$cache/clients
	# confluent-kafka holds librdkafka. The last four are kafka-python's codecs and checksum.
	packages=(confluent-kafka==2.16.2 kafka-python==3.0.13 lz4==4.4.5 python-snappy==0.7.3 zstandard==0.26.0 crc32c==2.9.post0)
	packages+=(pyarrow==27.0.0 duckdb==2.0.1) # which read exports
fi

# apt_install COMMAND PACKAGE installs a Debian package if the command fails.
apt_install() {
	$1 &>/dev/null && return
	apt-get update -q
	DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "$2"
}

fetch_connector() {
	cat >"$dir/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ktier</groupId>
  <artifactId>spark-connector</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql-kafka-0-10_2.13</artifactId>
      <version>$spark_version</version>
    </dependency>
  </dependencies>
</project>
POM
	mvn -q -B -f "$dir/pom.xml" dependency:copy-dependencies -DoutputDirectory="$dir/jars" \
		-DincludeArtifactIds=spark-sql-kafka-0-10_2.13,spark-token-provider-kafka-0-10_2.13,kafka-clients,commons-pool2
}

{
	apt_install "javac -version" default-jdk-headless # a JRE cannot run a source file
	if [[ $(cat "$dir/.installed" 2>/dev/null) != "${packages[*]}" ]]; then
		apt_install "python3 -m ensurepip --version" python3-venv
		python3 -m venv --clear "$dir"
		"$dir/bin/pip" install -q --disable-pip-version-check "${packages[@]}"
		[[ ${1:-} != spark ]] || fetch_connector
		echo "${packages[*]}" >"$dir/.installed"
	fi
} >&2
echo "$dir"

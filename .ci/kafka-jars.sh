#!/usr/bin/env bash
# Usage: .ci/kafka-jars.sh [DIR]
#
# Fetches with Maven the Kafka releases that tests run, one subfolder each, and
# prints the folder to put in KTIER_KAFKA_JARS. Releases already there are kept.
set -euo pipefail

dir=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/ktier/kafka}
mkdir -p "$dir"
dir=$(cd "$dir" && pwd)

# Jars land in a scratch folder first, so an interrupted fetch is not taken for a whole one.
scratch=$(mktemp -d "$dir/.fetch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT

# fetch VERSION CLASSIFIER, where CLASSIFIER names the jar that holds LocalTieredStorage.
fetch() {
	local version=$1 classifier=$2
	[[ -d $dir/$version ]] && return
	echo "fetching Kafka $version" >&2
	cat >"$scratch/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ktier</groupId>
  <artifactId>kafka-jars</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>$version</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-storage</artifactId>
      <version>$version</version>
      <classifier>$classifier</classifier>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
POM
	mvn -q -B -f "$scratch/pom.xml" dependency:copy-dependencies -DoutputDirectory="$scratch/$version" >&2
	mv -T "$scratch/$version" "$dir/$version"
}

fetch 3.9.2 test
fetch 4.2.2 test
fetch 4.4.0 test-fixtures
echo "$dir"

#!/usr/bin/env bash
# Usage: .ci/api.sh [record]
#
# Fails if the exported API has changed incompatibly since it was recorded. With
# "record", it then records the API as it is, so that additions are kept too.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

version=v0.0.0-20261121134650-e1094eeca1b5
tools=${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/ktier/apidiff-$version
[[ -x $tools/apidiff ]] || GOBIN=$tools go install "golang.org/x/exp/cmd/apidiff@$version"

module=github.com/ktier/ktier
recorded=.ci/api

status=0
for file in $(find $recorded -name '*.export' | sort); do
	package=${file#"$recorded"/}
	package=$module/${package%.export}
	broken=$("$tools/apidiff" -incompatible "$file" "$package")
	if [[ -n $broken ]]; then
		printf '%s has changed incompatibly:\n%s\n' "$package" "$broken"
		status=1
	fi
done
[[ $status == 0 && ${1:-} == record ]] || exit $status

for package in $(go list ./consumer/... ./fallback/... ./recordbatch/... ./remotereader/... | grep -v /internal/); do
	file=$recorded/${package#"$module"/}.export
	mkdir -p "$(dirname "$file")"
	GOFLAGS="$(go env GOFLAGS) -trimpath" "$tools/apidiff" -w "$file" "$package"
done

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
recorded=.ci/api.export.gz
export=$(mktemp)
trap 'rm -f "$export"' EXIT

if [[ -f $recorded ]]; then
	gunzip <$recorded >"$export"
	broken=$("$tools/apidiff" -m -incompatible "$export" $module 2> >(grep -v '^Ignoring internal package' >&2))
	if [[ -n $broken ]]; then
		echo "The API has changed incompatibly:"
		echo "$broken"
		exit 1
	fi
fi
if [[ ${1:-} == record ]]; then
	GOFLAGS="$(go env GOFLAGS) -trimpath" "$tools/apidiff" -m -w "$export" $module
	gzip -9n <"$export" >$recorded
fi

#!/usr/bin/env bash
# Usage: .ci/api.sh [record [--incompatible]]
#
# Fails if the exported API has changed incompatibly since it was recorded. With
# "record", it then records the API as it is, so that additions are kept too. With
# "--incompatible" as well, it lists the incompatible changes and records them.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

case $* in
'' | record | 'record --incompatible') ;;
*)
	echo "usage: .ci/api.sh [record [--incompatible]]" >&2
	exit 2
	;;
esac

version=v0.0.0-20261121134650-e1094eeca1b5
tools=${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/ktier/apidiff-$version
[[ -x $tools/apidiff ]] || GOBIN=$tools go install "golang.org/x/exp/cmd/apidiff@$version"

module=github.com/ktier/ktier
recorded=.ci/api
public=$(go list -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./... | grep "^$module/" | grep -Ev '/(internal|examples)(/|$)')

compatible=true
for file in $(find $recorded -name '*.export' | sort); do
	package=${file#"$recorded"/}
	package=$module/${package%.export}
	broken="- the package was removed"
	if grep -qxF "$package" <<<"$public"; then
		broken=$("$tools/apidiff" -incompatible "$file" "$package")
	fi
	if [[ -n $broken ]]; then
		printf '%s has changed incompatibly:\n%s\n' "$package" "$broken"
		compatible=false
	fi
done
if [[ $compatible == false && ${2:-} != --incompatible ]]; then
	echo 'If that is on purpose, see "Compatibility" in docs/testing.md, and run: .ci/api.sh record --incompatible' >&2
	exit 1
fi
[[ ${1:-} == record ]] || exit 0

# The old record is replaced only once the new one is whole.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for package in $public; do
	file=$scratch/api/${package#"$module"/}.export
	mkdir -p "$(dirname "$file")"
	GOFLAGS="$(go env GOFLAGS) -trimpath" "$tools/apidiff" -w "$file" "$package"
done
rm -rf $recorded
mv "$scratch/api" $recorded

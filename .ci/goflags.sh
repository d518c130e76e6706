# shellcheck shell=bash
# Usage: source .ci/goflags.sh
#
# Exports a GOFLAGS that shortens a build from an empty cache. Every step of .ci/run uses
# the same flags, so that none compiles what another already has.

# -trimpath lets a build in another module, as in internal/testing/imports, share the cache.
# The tag leaves out the part of Google's SDK that only its gRPC client uses, which ktier does not.
GOFLAGS="$(go env GOFLAGS) -trimpath -tags=disable_grpc_modules"

# No debugger reads these binaries. Most of the code is in cloud SDKs and idle linters, which
# compile faster without inlining. The code that does the work keeps it: the last match wins.
GOFLAGS+=" '-gcflags=all=-dwarf=false -l'"
for busy in std github.com/{ktier,twmb,klauspost,pierrec}/... golang.org/x/... honnef.co/...; do
	GOFLAGS+=" -gcflags=$busy=-dwarf=false"
done
export GOFLAGS

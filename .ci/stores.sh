# shellcheck shell=bash
# Usage: source .ci/stores.sh; go test ./...; stop_stores
#
# Starts SeaweedFS and Azurite on free loopback ports and exports the variables
# that tests find them by. The first run installs them in the user's cache
# folder, with micromamba and npm.

stores_cache=${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/ktier/stores
stores_pids=()
stores_ports=()
stores_data=

stop_stores() {
	local pid port
	for pid in "${stores_pids[@]}"; do
		# Their data is thrown away, so there is no clean shutdown to wait for.
		kill -KILL "$pid" 2>/dev/null || true
		wait "$pid" 2>/dev/null || true
	done
	for port in "${stores_ports[@]}"; do
		rm -f /tmp/seaweed*-"$port".sock
	done
	[[ -z $stores_data ]] || rm -rf "$stores_data"
	stores_pids=() stores_ports=() stores_data=
	unset KTIER_TEST_SEAWEEDFS{,_ACCESS_KEY,_SECRET_KEY} KTIER_TEST_AZURITE{,_ACCOUNT,_KEY}
}

# stores_install FOLDER COMMAND... runs COMMAND unless an earlier run finished.
stores_install() {
	local dir=$1
	shift
	[[ -e $dir/.installed ]] && return
	if ! command -v "$1" >/dev/null; then
		echo "stores.sh: $1 is needed to install ${dir##*/}" >&2
		return 1
	fi
	echo "installing ${dir##*/}" >&2
	rm -rf "$dir"
	"$@" >&2 && touch "$dir/.installed"
}

# stores_free_ports N prints N different free ports.
stores_free_ports() {
	node -e '
		const listen = () => new Promise(done => {
			const server = require("net").createServer().listen(0, "127.0.0.1", () => done(server))
		})
		Promise.all(Array.from({length: +process.argv[1]}, listen)).then(servers => {
			console.log(servers.map(server => server.address().port).join(" "))
			servers.forEach(server => server.close())
		})' "$1"
}

# stores_await NAME PID URL waits for any HTTP answer.
stores_await() {
	local name=$1 pid=$2 url=$3 deadline=$((SECONDS + 120))
	while kill -0 "$pid" 2>/dev/null && ((SECONDS < deadline)); do
		curl --silent --noproxy '*' --max-time 5 --output /dev/null "$url" && return
		sleep 0.3
	done
	echo "stores.sh: $name did not start:" >&2
	tail -n 20 "$stores_data/$name.log" >&2
	return 1
}

start_stores() {
	local seaweedfs=$stores_cache/seaweedfs-4.18 azurite=$stores_cache/azurite-3.37 ports
	mkdir -p "$stores_cache" || return
	stores_install "$seaweedfs" micromamba create -q -y -p "$seaweedfs" -c conda-forge seaweedfs=4.18 || return
	stores_install "$azurite" npm install --prefix "$azurite" --loglevel=error --ignore-scripts --no-audit --no-fund azurite@3.37 || return
	ports=$(stores_free_ports 9) || return
	read -ra stores_ports <<<"$ports"
	stores_data=$(mktemp -d) || return

	export KTIER_TEST_SEAWEEDFS=http://127.0.0.1:${stores_ports[0]}
	export KTIER_TEST_SEAWEEDFS_ACCESS_KEY=ktier KTIER_TEST_SEAWEEDFS_SECRET_KEY=ktier-test-secret
	cat >"$stores_data/s3.json" <<JSON
{"identities": [{
  "name": "ktier",
  "credentials": [{"accessKey": "$KTIER_TEST_SEAWEEDFS_ACCESS_KEY", "secretKey": "$KTIER_TEST_SEAWEEDFS_SECRET_KEY"}],
  "actions": ["Admin", "Read", "Write", "List"]
}]}
JSON
	"$seaweedfs/bin/weed" server -dir="$stores_data" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
		-s3 -s3.config="$stores_data/s3.json" -s3.port.iceberg=0 \
		-s3.port="${stores_ports[0]}" -s3.port.grpc="${stores_ports[1]}" \
		-master.port="${stores_ports[2]}" -master.port.grpc="${stores_ports[3]}" \
		-volume.port="${stores_ports[4]}" -volume.port.grpc="${stores_ports[5]}" \
		-filer.port="${stores_ports[6]}" -filer.port.grpc="${stores_ports[7]}" \
		-master.volumeSizeLimitMB=1024 -volume.max=32 >"$stores_data/seaweedfs.log" 2>&1 &
	stores_pids+=($!)

	export KTIER_TEST_AZURITE=http://127.0.0.1:${stores_ports[8]}/ktier
	export KTIER_TEST_AZURITE_ACCOUNT=ktier KTIER_TEST_AZURITE_KEY=a3RpZXItdGVzdC1rZXk=
	AZURITE_ACCOUNTS=$KTIER_TEST_AZURITE_ACCOUNT:$KTIER_TEST_AZURITE_KEY \
		"$azurite/node_modules/.bin/azurite-blob" --blobHost 127.0.0.1 --blobPort "${stores_ports[8]}" \
		--inMemoryPersistence --disableTelemetry --silent >"$stores_data/azurite.log" 2>&1 &
	stores_pids+=($!)

	stores_await seaweedfs "${stores_pids[0]}" "$KTIER_TEST_SEAWEEDFS" &&
		stores_await azurite "${stores_pids[1]}" "$KTIER_TEST_AZURITE"
}

start_stores || {
	stop_stores
	false
}

#!/bin/sh
# Runs every benchmark and prints one JSON line for each result. docs/performance.md explains them.
#
#   PEERS_SECONDS        the length of each measured phase; default 10
#   PASEO_BENCH_DIR      where stores go, on the disk to measure; default target/release
#   PASEO_BENCH_POSTGRES the URL of a spare database; default one that .ci/setup/postgres.sh starts
set -eu
cd "$(dirname "$0")/.."

cargo build --quiet --release -p paseo-benches -p paseo-flow
program=$(cargo metadata --no-deps --format-version 1 | jq -r .target_directory)/release/paseo-benches

if [ -z "${PASEO_BENCH_POSTGRES:-}" ]; then
    export PASEO_POSTGRES_DIR PASEO_POSTGRES_PORT=54330
    PASEO_POSTGRES_DIR=$(mktemp -d /var/tmp/paseo-bench.XXXXXX)
    trap '.ci/setup/postgres.sh stop; rm -rf "$PASEO_POSTGRES_DIR"' EXIT
    exports=$(.ci/setup/postgres.sh)
    eval "$exports"
    PASEO_BENCH_POSTGRES="$PASEO_TEST_POSTGRES?sslmode=disable"
fi

for name in expr check scale webhooks serve; do
    "$program" "$name"
done
"$program" serve "$PASEO_BENCH_POSTGRES"
# Last, so that the peers can be measured straight afterwards.
"$program" engine "$PASEO_BENCH_POSTGRES"
"$program" engine

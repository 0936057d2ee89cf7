#!/bin/sh
# Starts Debian's PostgreSQL on a loopback port, with a password and TLS, installing it first if need be.
# `postgres.sh stop` ends it as a crash would. Its data stays.
#
#   PASEO_POSTGRES_BIN   the folder of initdb and pg_ctl, to use another build
#   PASEO_POSTGRES_DIR   where the data goes
#   PASEO_POSTGRES_PORT  default 54329
set -eu

port=${PASEO_POSTGRES_PORT:-54329}
if [ "$(id -u)" -eq 0 ]; then
    # The server refuses to run as root, and no other user can enter root's home.
    dir=${PASEO_POSTGRES_DIR:-${TMPDIR:-/tmp}/paseo-flow-ci-postgres}
    as_server() { setpriv --reuid nobody --regid nogroup --clear-groups "$@"; }
    as_root() { "$@"; }
else
    dir=${PASEO_POSTGRES_DIR:-${PASEO_CI_TOOLS:-$HOME/.cache/paseo-flow-ci}/postgres}
    as_server() { "$@"; }
    as_root() { sudo "$@"; }
fi

installed() { find /usr/lib/postgresql -name initdb -printf '%h\n' 2>/dev/null | sort -V | tail -n 1; }
bin=${PASEO_POSTGRES_BIN:-$(installed)}
if [ -z "$bin" ]; then
    as_root apt-get update -qq >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql openssl >&2
    bin=$(installed)
fi

mkdir -p "$dir"
[ "$(id -u)" -ne 0 ] || chown -h nobody "$dir"
cd "$dir"
dir=$PWD

if [ "${1:-start}" = stop ]; then
    as_server "$bin/pg_ctl" stop -D "$dir/data" -m immediate >&2
    exit
fi

if [ ! -f ready ]; then
    umask 077
    as_server rm -rf data
    as_server openssl rand -hex -out password 16
    as_server "$bin/initdb" -D data -U paseo --pwfile password -A scram-sha-256 -E UTF8 --no-locale >&2
    certificate() { as_server openssl req -x509 -nodes -days 3650 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "$@" 2>/dev/null; }
    certificate -subj '/CN=test authority' -keyout ca.key -out ca.crt
    certificate -subj '/CN=test server' -keyout data/server.key -out data/server.crt -CA ca.crt -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
    as_server touch ready
fi

if ! as_server "$bin/pg_ctl" status -D "$dir/data" >/dev/null; then
    as_server "$bin/pg_ctl" start -D "$dir/data" -l "$dir/log" \
        -o "-c listen_addresses=127.0.0.1 -c port=$port -c unix_socket_directories= -c ssl=on -c max_connections=300" >&2
fi

printf 'export PASEO_TEST_POSTGRES=postgres://paseo:%s@127.0.0.1:%s/postgres\n' "$(cat password)" "$port"
printf "export PASEO_TEST_POSTGRES_CA='%s/ca.crt'\n" "$dir"

#!/bin/sh
# Usage: packages.sh PROGRAM[=PACKAGE]...     Installs the Debian package of each program that is missing.
set -eu

wanted=$*
set --
for program in $wanted; do
    command -v "${program%=*}" >/dev/null || set -- "$@" "${program#*=}"
done
[ $# -gt 0 ] || exit 0

as_root() { if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi; }
as_root apt-get update -qq >&2
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2

#!/bin/sh
# Installs Debian's Chromium for the console's tests, and what gives it a network of loopback alone.
set -eu

"$(dirname "$0")/../packages.sh" chromium ip=iproute2 unshare=util-linux

echo "export PASEO_TEST_CHROMIUM='$(command -v chromium)'"

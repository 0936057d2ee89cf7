#!/bin/sh
# Installs the pinned tools that check and drive the console. No install script of theirs is run.
set -eu

cd "$(dirname "$0")/../console"
if ! cmp -s package-lock.json node_modules/installed.json; then
    npm ci --ignore-scripts --no-audit --no-fund --loglevel error >&2
    cp package-lock.json node_modules/installed.json
fi

echo "export PASEO_TEST_CONSOLE_TOOLS='$PWD'"

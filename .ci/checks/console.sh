#!/bin/sh
# Lints the console and its browser tests, and checks the console's types.
set -eu

cd "$(dirname "$0")/../.."
.ci/setup/console-tools.sh >/dev/null
.ci/console/node_modules/.bin/eslint --config .ci/console/eslint.config.js --max-warnings 0 examples/console tests/browser
.ci/console/node_modules/.bin/tsc --project .ci/console

#!/bin/sh
# Installs what the service adapters are tested against: an emulator of Slack and GitHub, GitHub's description of its
# API, and its example webhooks. No install script of theirs is run.
set -eu

# The emulator's later versions are an unrelated package.
emulate=0.12.2
openapi=24.0.0
examples=7.6.1

dir="${PASEO_CI_TOOLS:-$HOME/.cache/paseo-flow-ci}/services-$emulate-$openapi-$examples"
if [ ! -e "$dir/installed" ]; then
    mkdir -p "$dir"
    npm install --prefix "$dir" --ignore-scripts --no-audit --no-fund --save-exact \
        "emulate@$emulate" "@octokit/openapi@$openapi" "@octokit/webhooks-examples@$examples" >&2
    ln -sf "$(node -p process.execPath)" "$dir/node_modules/.bin/node"
    touch "$dir/installed"
fi

echo "export PASEO_TEST_SERVICES='$dir/node_modules'"

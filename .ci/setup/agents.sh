#!/bin/sh
# Installs the agent CLIs that the local runner is tested against. No install script of theirs is run.
set -eu

codex=0.177.4
claude=2.1.358
opencode=1.19.5
gemini=0.72.0

dir="${PASEO_CI_TOOLS:-$HOME/.cache/paseo-flow-ci}/agents-$codex-$claude-$opencode-$gemini"
case "$(uname -m)" in
x86_64) platform=linux-x64 ;;
aarch64) platform=linux-arm64 ;;
*) echo "no agent CLIs for $(uname -m)" >&2 && exit 1 ;;
esac

if [ ! -e "$dir/installed" ]; then
    mkdir -p "$dir/bin"
    npm install --prefix "$dir" --ignore-scripts --no-audit --no-fund --save-exact \
        "@openai/codex@$codex" "@anthropic-ai/claude-code@$claude" \
        "opencode-ai@$opencode" "@google/gemini-cli@$gemini" >&2
    ln -sf "../node_modules/.bin/codex" "../node_modules/.bin/gemini" "$dir/bin/"
    ln -sf "../node_modules/@anthropic-ai/claude-code-$platform/claude" "$dir/bin/"
    ln -sf "../node_modules/opencode-$platform/bin/opencode" "$dir/bin/"
    # The tests' PATH must not take in the folders of these two, which may hold other copies of the agents.
    ln -sf "$(node -p process.execPath)" "$dir/bin/node"
    ln -sf "$(python3 -c 'import sys; print(sys.executable)')" "$dir/bin/python3"
    touch "$dir/installed"
fi

echo "export PASEO_TEST_AGENTS='$dir/bin'"

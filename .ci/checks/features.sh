#!/usr/bin/env bash
# Each library builds with no feature and with each one alone, and the two that only check workflows stay light.
set -euo pipefail
cd "$(dirname "$0")/../.."

combinations=$(cargo metadata --no-deps --format-version 1 |
    jq -r '.packages[] | select(.publish != []) | .name as $name | "", (.features | keys[]) | "\($name) \(.)"')
while read -r package feature; do
    echo "$package [$feature]"
    cargo clippy --quiet --locked -p "$package" --no-default-features --features "$feature" -- -D warnings
done <<<"$combinations"

for package in paseo-expr paseo-config; do
    dependencies=$(cargo tree --locked -p "$package" --all-features --edges normal --prefix none)
    if grep -E '^(tokio|async-std|smol|mio|hyper|reqwest|ureq|rusqlite|libsqlite3-sys|postgres.*) ' <<<"$dependencies"; then
        echo "$package must not depend on a runtime, an HTTP client or a database" >&2
        exit 1
    fi
done

#!/usr/bin/env bash
# No library shows a type or trait of pest, petgraph, rmcp or a YAML crate, so each of those can be replaced.
set -euo pipefail
cd "$(dirname "$0")/../.."

# Rustdoc's JSON is unstable. Only rustdoc is told to allow it, or cargo would build the dependencies again.
RUSTDOC=$(mktemp)
trap 'rm -f "$RUSTDOC"' EXIT
printf '#!/bin/sh\nRUSTC_BOOTSTRAP=1 exec rustdoc "$@"\n' >"$RUSTDOC"
chmod +x "$RUSTDOC"
export RUSTDOC RUSTDOCFLAGS='-Z unstable-options --output-format json --document-hidden-items'
cargo doc --quiet --locked --workspace --lib --all-features --no-deps
docs=$(cargo metadata --no-deps --format-version 1 | jq -r .target_directory)/doc

status=0
for library in paseo-*; do
    # Each path that a public item names, and where. Blanket and automatic impls are not ours.
    named=$(jq -r '.paths as $paths | .index[]
        | select(.crate_id == 0 and (.inner.impl? // {} | .blanket_impl == null and .is_synthetic != true))
        | "\(.inner | .. | .id? | numbers | $paths[tostring].path // empty | join("::")) at \(.span.filename):\(.span.begin[0])"
    ' "$docs/${library//-/_}.json")
    if ! grep -q '^serde_json::' <<<"$named"; then
        echo "$library: not even serde_json was found, so rustdoc's format has changed" >&2
        status=1
    elif grep -E '^(pest|petgraph|rmcp|saphyr|\w*yaml)' <<<"$named"; then
        echo "$library must keep these out of its public API" >&2
        status=1
    fi
done
exit "$status"

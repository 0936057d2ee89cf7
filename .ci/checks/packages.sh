#!/usr/bin/env bash
# Uses the project as a stranger would, outside the checkout: from the packaged crates and from a git URL, a new project
# runs a workflow, and an installed paseo-flow runs `init` and `run help`. The git URL has only what is committed.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cargo package --quiet --locked --workspace --exclude paseo-tests --exclude paseo-benches --no-verify --allow-dirty \
    --target-dir "$scratch/packaging"
patches=()
for crate in "$scratch"/packaging/package/*.crate; do
    name=$(basename "$crate" .crate)
    mkdir -p "$scratch/crates/${name%-*}"
    tar -xzf "$crate" -C "$scratch/crates/${name%-*}" --strip-components 1
    patches+=(--config "patch.crates-io.${name%-*}.path='$scratch/crates/${name%-*}'")
done
# With the checkout's versions of other crates and its build folder, little is compiled again.
cp Cargo.lock "$scratch/crates/paseo-flow/"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target} CARGO_PROFILE_DEV_DEBUG=false
cd "$scratch"

# embed NAME SOURCE [CARGO_OPTION...]
embed() {
    local name=$1 source=$2
    shift 2
    cargo new --quiet --vcs none "$name"
    cp "$checkout/Cargo.lock" "$name/"
    cp "$checkout/examples/examples/embed.rs" "$name/src/main.rs"
    cat >>"$name/Cargo.toml" <<EOF
paseo-config = { $source }
paseo-engine = { $source }
paseo-providers = { $source, features = ["local"] }
tempfile = "3"
tokio = { version = "1", features = ["full"] }
EOF
    cargo run --quiet --manifest-path "$name/Cargo.toml" "$@" | grep 'succeeded: HELLO, WORLD!'
}

# install NAME CARGO_OPTION...
install() {
    local root=$scratch/$1
    shift
    cargo install --quiet --debug --root "$root" "$@"
    mkdir "$root/home" "$root/project"
    # shellcheck disable=SC2016 # The backticks are Markdown.
    printf '# Shop\n\n## Run the tests\n\n```sh\nmake test\n```\n' >"$root/project/README.md"
    env -i -C "$root/project" HOME="$root/home" PATH="$root/bin:/usr/bin:/bin" \
        sh -ec 'paseo-flow init && paseo-flow run help "how do I run the tests?"' | grep 'make test'
}

embed from-packages 'version = "*"' "${patches[@]}"
embed from-git "git = 'file://$checkout'"
install installed-from-packages --path crates/paseo-flow "${patches[@]}"
install installed-from-git --locked --git "file://$checkout" paseo-flow

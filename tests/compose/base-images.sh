#!/bin/bash
# Makes the images NAME-runtime and NAME-rust without a registry: the tests' Debian image, and on top
# of it this machine's Rust toolchain and the workspace's crates. Run it as root, in the workspace.
set -euo pipefail

name=$1
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

import() {
    tar -C "$root" -c . | docker import "${@:2}" - "$1"
}

container=$(docker create "$("$(dirname "$0")/../harness/base-image.sh")" true)
docker export "$container" | tar -C "$root" -x
docker rm "$container"
import "$name-runtime"

sysroot=$(rustc --print sysroot)
mkdir "$root/rust" "$root/.cargo"
cp -a "$sysroot/bin" "$sysroot/lib" "$root/rust"
cargo vendor --locked --quiet --respect-source-config "$root/crates"
cat >"$root/.cargo/config.toml" <<TOML
source.crates-io.replace-with = "vendored"
source.vendored.directory = "/crates"
build.jobs = ${CARGO_BUILD_JOBS:-$(nproc)}
# An optimised build would take a third of the time that CI has.
profile.release.opt-level = 0
profile.release.package.curve25519-dalek.opt-level = 1
TOML
import "$name-rust" --change 'ENV PATH=/rust/bin:/usr/sbin:/usr/bin' --change "LABEL potluck.base=$name"

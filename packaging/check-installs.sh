#!/bin/bash
# Usage: packaging/check-installs.sh [OPTION OF CARGO INSTALL]...
# Installs the last commit in three ways, each in a temporary folder, and runs the demo from each.
# To save two release builds, pass --debug and set CARGO_BUILD_BUILD_DIR to a build folder to reuse.
set -euo pipefail

checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_BUILD_BUILD_DIR=${CARGO_BUILD_BUILD_DIR:-$work/build} CARGO_TARGET_DIR=$work/target
cd "$work"
git clone --quiet "$checkout" source

demo() {
    "$2" --home "$work/home" demo
    printf '=== [%ds] %s: the demo ran\n' "$SECONDS" "$1"
}

cargo install --locked --root from-git --git "file://$work/source" "$@" potluck
demo 'cargo install --git' from-git/bin/potluck

package=$(source/packaging/deb.sh from-git/bin/potluck .)
apt-get install --simulate --quiet "$package"
mkdir -p from-deb/var/lib/dpkg
# The folder holds no other package. apt has just checked the dependencies against this machine.
PATH=$PATH:/usr/sbin:/sbin dpkg --root=from-deb --log=dpkg.log --force-depends --force-not-root --install "$package"
test -s from-deb/usr/share/man/man1/potluck-run.1.gz
demo .deb from-deb/usr/bin/potluck

# The crates stand in for the registry's copies of each other, and the source is gone.
(cd source && cargo package --locked --workspace --no-verify)
rm -rf source
mkdir crates
patches=()
for crate in target/package/*.crate; do
    tar -C crates -xf "$crate"
    folder=$(basename "$crate" .crate)
    mv "crates/$folder" "crates/${folder%-*}"
    [[ $folder != potluck-[a-z]* ]] || patches+=(--config "patch.crates-io.${folder%-*}.path='$work/crates/${folder%-*}'")
done
cargo install --locked --root from-crates --path crates/potluck "${patches[@]}" "$@"
demo 'cargo package' from-crates/bin/potluck

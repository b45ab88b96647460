#!/bin/bash
# Prints the path of the released commit's binary, and builds it from git history first if need be.
# The one argument is a cargo profile, `dev` by default.
set -euo pipefail
cd "$(dirname "$0")/../.."

commit=52b1d4a3320402dcf8807cb6ec0fa9909d15f6d9
profile=${1:-dev}

metadata=$(cargo metadata --format-version 1 --no-deps)
folder_named() { sed -E "s/.*\"$1\":\"([^\"]*)\".*/\\1/" <<<"$metadata"; }
folder=$(folder_named target_directory)/released/$commit
binary=$folder/$profile/potluck

# Tests that start together share one build.
mkdir -p "$folder/$profile"
exec 9>"$folder/lock"
flock 9
if [[ ! -x $binary ]]; then
    if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
        echo "the released commit $commit is not in this checkout's history; run \`git fetch --unshallow\`," \
            "or set POTLUCK_RELEASED_BINARY to a build of it" >&2
        exit 1
    fi
    mkdir -p "$folder/source"
    git archive "$commit" | tar -x -C "$folder/source"

    # Building an example turns on the features that tests add, as in today's compiled dependencies.
    echo 'fn main() {}' >"$folder/source/examples/empty.rs"

    # Both trees have the same package names, versions and relative paths, so in one build folder cargo
    # would take one's crates for the other's. It hashes the path of this wrapper into the file names of
    # the workspace's crates and build scripts, and of nothing else.
    printf '#!/bin/sh\nexec "$@"\n' >"$folder/rustc-wrapper"
    chmod +x "$folder/rustc-wrapper"

    # `cargo test` sets these, and some dependencies are built again when they change.
    unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}"

    RUSTC_WORKSPACE_WRAPPER=$folder/rustc-wrapper CARGO_BUILD_BUILD_DIR=$(folder_named build_directory) \
        CARGO_INCREMENTAL=0 cargo build --locked --manifest-path "$folder/source/Cargo.toml" \
        --target-dir "$folder/target" --profile "$profile" --config profile.dev.debug=false \
        --workspace --bin potluck --example empty >&2
    cp "$folder/target/${profile/#dev/debug}/potluck" "$binary.new"
    mv "$binary.new" "$binary"
fi
echo "$binary"

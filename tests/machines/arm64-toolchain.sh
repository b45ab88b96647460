# shellcheck shell=bash
# Gives `arm64_cargo`, which builds the checkout for ARM64 in a build folder of its own.

# shellcheck source=tests/machines/host.sh
source "$(dirname "${BASH_SOURCE[0]}")/host.sh"

triple=aarch64-unknown-linux-gnu
# The newest that has been tried of conda-forge's standard libraries for ARM64.
conda_rust=${POTLUCK_CONDA_RUST:-1.94.0}
toolchain_path=$PATH
toolchain_options=()

need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross

if [[ ! -d $(rustc --print target-libdir --target $triple) ]]; then
    toolchain=$cache/rust-$conda_rust
    if [[ ! -d $toolchain/lib/rustlib/$triple ]]; then
        command -v micromamba >/dev/null ||
            die "Rust cannot build for ARM64 here; run \`rustup target add $triple\`, or install micromamba"
        say "fetching Rust $conda_rust from conda-forge into $toolchain"
        # Its dependencies are a C compiler and libraries that the machine has already.
        micromamba create --yes --quiet --no-deps --prefix "$toolchain" --override-channels --channel conda-forge \
            "rust=$conda_rust" "rust-std-$(rustc --print host-tuple)=$conda_rust" "rust-std-$triple=$conda_rust" >&2
    fi
    toolchain_path=$toolchain/bin:$PATH
    # Two features that Rust 1.95 made stable must be asked for in that release.
    cat >"$toolchain/with-features" <<'WRAPPER'
#!/bin/sh
case $CARGO_PKG_NAME in
potluck* | sysinfo) RUSTC_BOOTSTRAP=1 exec "$@" '-Zcrate-attr=feature(if_let_guard, cfg_select)' ;;
*) exec "$@" ;;
esac
WRAPPER
    chmod +x "$toolchain/with-features"
    toolchain_options=(--ignore-rust-version --config "build.rustc-wrapper='$toolchain/with-features'")
fi

# Usage: arm64_cargo COMMAND [OPTION]...
arm64_cargo() {
    env -C "$checkout" PATH="$toolchain_path" CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false \
        CARGO_TARGET_DIR="$cache/arm64-build" CARGO_BUILD_BUILD_DIR="$cache/arm64-build" \
        CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
        cargo "$1" --locked --target $triple "${toolchain_options[@]}" "${@:2}"
}

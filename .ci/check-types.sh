#!/bin/bash
# Runs clippy, and type-checks for ARM64, with only the processor time that tests beside it leave. Give it a session of its own.
set -euo pipefail
cd "$(dirname "$0")/.."

renice -n 19 $$ >/dev/null
# Linux shares the processor between sessions first, where it is built to.
echo 19 2>/dev/null >/proc/$$/autogroup || true

cargo clippy --locked --workspace --all-targets -- -D warnings
if [[ -d $(rustc --print target-libdir --target aarch64-unknown-linux-gnu) ]] || command -v micromamba >/dev/null; then
    tests/machines/check-arm64-types.sh
else
    echo 'NOT CHECKED: this Rust cannot build for ARM64, and there is no micromamba to fetch one that can'
fi

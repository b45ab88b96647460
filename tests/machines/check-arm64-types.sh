#!/bin/bash
# Usage: tests/machines/check-arm64-types.sh [OPTION OF CARGO CHECK]...
# Type-checks the workspace for ARM64. If this machine's Rust lacks that target, it fetches conda-forge's into the cache.
set -euo pipefail

# shellcheck source=tests/machines/arm64-toolchain.sh
source "$(dirname "$0")/arm64-toolchain.sh"

# Build scripts still compile their C, SQLite among it, and none of it will run.
arm64_cargo check --workspace --config 'profile.dev.package."*".opt-level=0' "$@"
say 'the workspace type-checks for ARM64'

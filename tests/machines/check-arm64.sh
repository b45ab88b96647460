#!/bin/bash
# Usage: tests/machines/check-arm64.sh [FILTER OR OPTION OF THE TESTS]...
# Builds for ARM64, boots Debian's kernel for it, and runs the demo and the end-to-end tests, by default the sandbox's.
# It takes a whole emulated machine, as qemu's user mode has neither seccomp nor Landlock.
set -euo pipefail

# shellcheck source=tests/machines/qemu.sh
source "$(dirname "$0")/qemu.sh"
need_packages qemu-system-arm
# shellcheck source=tests/machines/arm64-toolchain.sh
source "$(dirname "$0")/arm64-toolchain.sh"

packages=base-files,base-passwd,bash,coreutils,dash,debianutils,diffutils,findutils,grep,gzip,sed,tar
packages+=,bsdutils,libc-bin,libgcc-s1,mount,perl,procps,util-linux
make_machine arm64 extract $packages

say 'building'
tests=$(arm64_cargo test --no-run --test end_to_end --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*end_to_end[^"]*\)".*/\1/p')
binary=$cache/arm64-build/$triple/debug/potluck

# The tests know the binary by the path that it was built at.
carry "$binary" "$binary"
carry "$tests" /checks/end_to_end
# The machine has no C compiler.
(($#)) || set -- isolation:: --skip=a_guest_compiles_and_runs --skip=the_libraries_of_lent_software_load
printf '%s\n' "$binary" "$@" >"$work/arguments"
carry "$work/arguments" /checks/arguments

boot 'console=ttyAMA0 start=/checks/arm64.sh' \
    qemu-system-aarch64 -machine virt -cpu cortex-a72 -smp "${POTLUCK_MACHINE_CPUS:-1}" -m 4G

#!/bin/bash
# Usage: tests/machines/check-systemd.sh BINARY
# Packs an x86-64 binary, and tries the package and its unit under Debian's kernel, systemd and AppArmor.
set -euo pipefail

binary=${1:?name the built binary, such as target/release/potluck}
# shellcheck source=tests/machines/qemu.sh
source "$(dirname "$0")/qemu.sh"
need_packages dpkg-dev qemu-system-x86

make_machine amd64 apt apparmor,attr,dbus,procps,systemd-sysv

package=$("$checkout/packaging/deb.sh" "$binary" "$work")
carry "$package" /checks/potluck.deb

# The unit that `systemd.run` makes is wanted by a target of its own, which would leave out the usual boot.
options='systemd.run=/checks/systemd.sh systemd.unit=multi-user.target systemd.wants=kernel-command-line.service'
boot "console=ttyS0 systemd.show_status=false systemd.mask=serial-getty@ttyS0.service $options" \
    qemu-system-x86_64 -machine q35 -smp 2 -m 2G

#!/bin/bash
# Prints the name of a small Debian image, and makes it first if need be, without a registry. It has
# this machine's release, so that programs built here run in it. Run it as root.
set -euo pipefail

packages=gcc,libc6-dev,libmpich12,iproute2
release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
image=potluck-test-base:$release-$(cksum <<<"$packages" | cut -d ' ' -f 1)

# Tests that start together share one build.
exec 9>/run/lock/potluck-test-base
flock 9
if ! docker image inspect "$image" &>/dev/null; then
    root=$(mktemp -d)
    trap 'rm -rf --one-file-system "$root"' EXIT
    chmod 755 "$root"
    debootstrap --variant=minbase --include="$packages" "$release" "$root" >&2
    tar -C "$root" --exclude './var/cache/apt/archives/*.deb' -c . | docker import - "$image" >&2
fi
echo "$image"

#!/bin/busybox sh
# shellcheck shell=dash
# The first program of a machine. It mounts the first disk, unpacks the second onto it, and starts the real init,
# or the program that `start=` names among the kernel's options.
set -e

/bin/busybox --install -s /bin
mkdir -p /dev /new
mount -t devtmpfs dev /dev
for module in /modules/*; do
    # Of two modules for the same checksum, one may not suit the processor.
    insmod "$module" 2>/dev/null || true
done
until [ -b /dev/vdb ]; do sleep 1; done
mount -t ext4 /dev/vda /new
tar -C /new -xf /dev/vdb
mount --move /dev /new/dev
exec switch_root /new "${start:-/sbin/init}"

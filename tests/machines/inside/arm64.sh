#!/bin/bash
# The init of the ARM64 machine: it mounts what a distribution would, and runs the demo and the tests.
set -u
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root RUST_BACKTRACE=0
# shellcheck source=tests/machines/inside/verdict.sh
source /checks/verdict.sh

mount -t proc proc /proc
mount -t sysfs sys /sys
mkdir /dev/shm /dev/pts
mount -t tmpfs shm /dev/shm
mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ln -s /bin/busybox /usr/bin/awk
ln -s which.debianutils /usr/bin/which
busybox hostname machine
busybox ip link set lo up
busybox modprobe fuse
ldconfig

mapfile -t arguments </checks/arguments
potluck=${arguments[0]}

tests_pass() {
    /checks/end_to_end --color never "${arguments[@]:1}" 2>&1 | tee /checks/log
    # A filter that matches nothing is no success.
    grep -q '^test result: ok\. [1-9]' /checks/log
}

uname -srvm
check 'the demo runs' "$potluck" demo
check 'the tests pass' tests_pass
give_verdict
busybox poweroff -f

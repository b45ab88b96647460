# shellcheck shell=bash
# Makes small Debian machines, and boots them under software emulation with no network device.
# A machine is a folder in the cache, with a kernel, an initial RAM disk and a root disk that no boot changes.

# shellcheck source=tests/machines/host.sh
source "$(dirname "${BASH_SOURCE[0]}")/host.sh"

release=${POTLUCK_DEBIAN_RELEASE:-trixie}
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

need_packages cpio e2fsprogs kmod mmdebstrap

# Usage: make_machine ARCHITECTURE VARIANT PACKAGES
# Sets `machine`. The variant is mmdebstrap's; `extract` runs no program of the other architecture.
make_machine() {
    local architecture=$1 variant=$2 packages=$3,busybox-static,linux-image-$1 root=$work/root
    machine=$cache/$release-$architecture-$(cksum <<<"$variant $packages" | cut -d ' ' -f 1)
    [[ ! -d $machine ]] || return 0
    ((EUID == 0)) || die 'only root can make a machine; later runs find it in the cache'

    say "fetching Debian $release for $architecture into $machine"
    mmdebstrap --quiet --architectures="$architecture" --variant="$variant" --include="$packages" "$release" "$root"
    if [[ $variant == extract ]]; then
        cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
        cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
    fi
    # mmdebstrap copies these from the host.
    rm -f "$root/etc/resolv.conf"
    echo machine >"$root/etc/hostname"

    mkdir -p "$machine.new"
    cp "$root"/boot/vmlinuz-* "$machine.new/kernel"
    gather_modules "$root" >"$machine.new/modules.cpio"
    mke2fs -q -F -t ext4 -d "$root" "$machine.new/disk" 6G >/dev/null
    mv "$machine.new" "$machine"
}

# Prints an archive of busybox and the modules that reach the root disk, numbered in the order of loading.
gather_modules() {
    local root=$1 folder=$work/modules version module count=10
    version=$(basename "$root"/lib/modules/*)
    install -D -t "$folder/bin" "$root/bin/busybox"
    mkdir "$folder/modules"
    depmod --basedir "$root" "$version"
    modprobe --dirname "$root" --set-version "$version" --config /dev/null --show-depends --all \
        virtio_pci virtio_blk ext4 | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            cp "$module" "$folder/modules/$((count++))-${module##*/}"
        done
    archive "$folder"
}

archive() {
    (cd "$1" && find . | cpio --quiet --create --format newc)
}

# Usage: carry FILE PATH
# Puts a file at that path in the next boot's root.
carry() {
    mkdir -p "$work/carried"
    install -D "$1" "$work/carried/$2"
}

# Usage: boot KERNEL_OPTIONS QEMU [OPTION]...
# Shows the console, and fails unless the machine prints the verdict of `inside/verdict.sh` that all is well.
boot() {
    local scripts=$checkout/tests/machines/inside script
    for script in "$scripts"/*; do
        carry "$script" "/checks/${script##*/}"
    done
    tar -C "$work/carried" --owner 0 --group 0 --transform 's,^\./,,' -cf "$work/carried.tar" \
        --files-from <(cd "$work/carried" && find . -type f)
    install -D "$scripts/init.sh" "$work/start/init"
    cat "$machine/modules.cpio" <(archive "$work/start") >"$work/initrd"

    say "booting $machine"
    timeout --foreground "${POTLUCK_MACHINE_SECONDS:-3600}" "${@:2}" \
        -accel tcg -nic none -nodefaults -display none -serial stdio -no-reboot -snapshot \
        -kernel "$machine/kernel" -initrd "$work/initrd" -append "quiet panic=-1 $1" \
        -drive "file=$machine/disk,format=raw,if=virtio" -drive "file=$work/carried.tar,format=raw,if=virtio" \
        </dev/null | tee "$work/console" || die 'the machine did not start, or ran out of time'
    grep -q '^verdict: all [0-9]* checks passed' "$work/console" || die 'the checks did not pass'
    say 'the checks passed'
}

#!/bin/bash
# Usage: packaging/deb.sh BINARY FOLDER
# Packs a binary built on this machine, with its manual, completions and unit, and prints the package's path.
set -euo pipefail
umask 022

binary=$(realpath -e "${1:?name the built binary, such as target/release/potluck}")
folder=$(realpath -m "${2:?name a folder for the package}")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
usr=$work/root/usr

install -D --strip "$binary" "$usr/bin/potluck"
install -Dm644 -t "$work/root/lib/systemd/system" packaging/potluck@.service
install -Dm644 packaging/apparmor-profile "$usr/share/potluck/apparmor-profile"
install -Dm644 LICENSE "$usr/share/doc/potluck/copyright"
cp -r README.md docs "$usr/share/doc/potluck"
"$binary" man "$usr/share/man/man1"
gzip -9n "$usr"/share/man/man1/*
completions() { "$binary" completions "$1" | install -Dm644 /dev/stdin "$usr/share/$2"; }
completions bash bash-completion/completions/potluck
completions zsh zsh/vendor-completions/_potluck
completions fish fish/vendor_completions.d/potluck.fish

# dpkg-shlibdeps runs only in what looks like a source package.
install -D /dev/null "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$usr/bin/potluck" | sed -n 's/^shlibs:Depends=//p')
version=$("$binary" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
mkdir -p "$work/root/DEBIAN" "$folder"
cat >"$work/root/DEBIAN/control" <<CONTROL
Package: potluck
Version: $version
Architecture: $architecture
Maintainer: The Potluck project
Installed-Size: $(du -sk "$usr" | cut -f 1)
Depends: $libraries
Section: science
Priority: optional
Description: peer-to-peer compute grid
 Potluck pools machines that different people own, with no head node and no
 shared file system, and runs bags of tasks on them as GNU parallel would.
CONTROL
# An older AppArmor cannot read the profile, and has no need of it.
install -m755 /dev/stdin "$work/root/DEBIAN/postinst" <<'SCRIPT'
#!/bin/sh
set -e
if [ "$1" = configure ] && [ -e "$DPKG_ROOT/etc/apparmor.d/abi/4.0" ]; then
    ln -sf /usr/share/potluck/apparmor-profile "$DPKG_ROOT/etc/apparmor.d/potluck"
    if [ -z "$DPKG_ROOT" ] && aa-enabled --quiet 2>/dev/null; then
        apparmor_parser --replace /etc/apparmor.d/potluck || true
    fi
fi
SCRIPT
install -m755 /dev/stdin "$work/root/DEBIAN/prerm" <<'SCRIPT'
#!/bin/sh
set -e
if [ "$1" = remove ] && [ -L "$DPKG_ROOT/etc/apparmor.d/potluck" ]; then
    [ -n "$DPKG_ROOT" ] || apparmor_parser --remove /etc/apparmor.d/potluck 2>/dev/null || true
    rm "$DPKG_ROOT/etc/apparmor.d/potluck"
fi
SCRIPT

package=$folder/potluck_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$work/root" "$package" >&2
echo "$package"

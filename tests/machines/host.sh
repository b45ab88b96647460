# shellcheck shell=bash
# What the checks need of the machine that starts them: its packages, and a folder for what they fetch and build.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
cache=$(realpath -m "${POTLUCK_MACHINES_CACHE:-${CARGO_TARGET_DIR:-$checkout/target}/machines}")
mkdir -p "$cache"

say() {
    printf '=== [%ds] %s\n' "$SECONDS" "$*" >&2
}

die() {
    echo "$*" >&2
    exit 1
}

# Names the Debian packages that are missing. It installs none.
need_packages() {
    local package missing=()
    for package; do
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} == 0)) || die "some packages are missing; run \`apt-get install ${missing[*]}\`"
}

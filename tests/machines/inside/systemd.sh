#!/bin/bash
# Runs as a service in the x86-64 machine. The user bob lends through the package's unit, and ada buys from him.
set -u
# The journal would put a prefix on each line.
exec >/dev/console 2>&1
# shellcheck source=tests/machines/inside/verdict.sh
source /checks/verdict.sh

unit=potluck@bob.service
drop_in=/run/systemd/system/$unit.d/check.conf
profile=/etc/apparmor.d/potluck
cpus=$(nproc)

# Usage: potluck_as USER ARGUMENT...
potluck_as() {
    setpriv --reuid "$1" --regid "$1" --init-groups --reset-env env -C "/home/$1" timeout 300 potluck "${@:2}"
}

eventually() {
    local deadline=$((SECONDS + 120))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" && return 1; }
        sleep 0.5
    done
}

property() {
    systemctl show --value --property "$1" $unit
}

unit_cgroup() {
    echo "/sys/fs/cgroup$(property ControlGroup)"
}

cgroup_of() {
    echo "/sys/fs/cgroup$(sed -n 's/^0:://p' "/proc/$1/cgroup")"
}

# Usage: restart_with [LINE OF THE SERVICE SECTION]...
restart_with() {
    systemctl stop $unit
    mkdir -p "${drop_in%/*}"
    printf '%s\n' '[Service]' "$@" >$drop_in
    systemctl daemon-reload
    systemctl start $unit && eventually potluck_as bob status
}

# Usage: isolation_is PATTERN
isolation_is() {
    local line
    line=$(potluck_as bob status | grep -i '^ *isolation')
    echo "$line"
    [[ $line =~ $1 ]]
}

# Usage: guests_run COUNT PROGRAM
guests_run() {
    (($(pgrep --count --uid bob --exact "$2") == $1))
}

cancel() {
    potluck_as ada cancel "$1" && eventually guests_run 0 "$2"
}

machine_is_ready() {
    fallocate --length 1G /swap && chmod 600 /swap && mkswap --quiet /swap && swapon /swap &&
        eventually systemctl is-active apparmor.service && aa-enabled --quiet &&
        [[ $(stat --file-system --format %T /sys/fs/cgroup) == cgroup2fs ]]
}

profile_is_loaded() {
    grep '^potluck ' /sys/kernel/security/apparmor/profiles
}

package_installs() {
    dpkg --install /checks/potluck.deb && dpkg --verify potluck &&
        systemd-analyze verify --man=no $unit && systemctl reload apparmor.service
}

profile_is_accepted() {
    apparmor_parser --skip-kernel-load --skip-cache $profile && profile_is_loaded
}

grid_starts() {
    local token
    useradd --create-home ada && useradd --create-home bob || return
    potluck_as ada init --name ada --listen 127.0.0.1:7460 || return
    systemd-run --quiet --unit buyer --uid ada --setenv POTLUCK_RESOURCES__CPUS=0 \
        --setenv POTLUCK_HTTP__LISTEN= potluck node
    eventually potluck_as ada status && token=$(potluck_as ada invite) &&
        potluck_as bob join "$token" --name bob && systemctl enable --now $unit &&
        eventually potluck_as bob status &&
        [[ $(potluck_as ada run --once printenv POTLUCK_NODE) == bob ]]
}

guest_has_limits() {
    local job cgroup file value unlimited=0
    job=$(potluck_as ada submit --once --memory 100MiB sleep 600) && eventually guests_run 1 sleep || return
    cgroup=$(cgroup_of "$(pgrep --uid bob --exact sleep)")
    echo "$cgroup"
    for file in memory.max memory.swap.max pids.max; do
        value=$(<"$cgroup/$file")
        echo "$file: $value"
        [[ $value =~ ^[0-9]+$ ]] || unlimited=$((unlimited + 1))
    done
    cancel "$job" sleep && ((unlimited == 0))
}

glutton_fails() {
    local output
    output=$(potluck_as ada run --once --memory 100MiB 'dd if=/dev/zero bs=600M count=1 status=none | sleep 60' 2>&1) &&
        return 1
    echo "$output"
    [[ $output == *'raise --memory'* ]] && potluck_as ada run --once true
}

cpu_microseconds() {
    sed -n 's/^usage_usec //p' "$1/cpu.stat"
}

# Prints, in tenths of a percent, the unit's part of the CPU time that the whole machine uses in ten seconds.
unit_share() {
    local cgroup own all
    cgroup=$(unit_cgroup)
    own=$(cpu_microseconds "$cgroup") all=$(cpu_microseconds /sys/fs/cgroup)
    sleep 10
    echo $((($(cpu_microseconds "$cgroup") - own) * 1000 / ($(cpu_microseconds /sys/fs/cgroup) - all)))
}

guests_give_way() {
    local job cpu alone beside
    job=$(potluck_as ada submit -N0 --array "1-$cpus" 'exec sha256sum </dev/zero') &&
        eventually guests_run "$cpus" sha256sum || return
    alone=$(unit_share)
    for ((cpu = 0; cpu < cpus; cpu++)); do
        systemd-run --quiet --unit "desktop-$cpu" --slice user.slice md5sum /dev/zero
    done
    beside=$(unit_share)
    # A node that had ended its guests would pass for the wrong reason.
    guests_run "$cpus" sha256sum || alone=0
    systemctl stop 'desktop-*'
    echo "the node and its guests had $((alone / 10)).$((alone % 10))% of the CPU time alone," \
        "and $((beside / 10)).$((beside % 10))% beside a desktop"
    cancel "$job" sha256sum && ((alone > 800 && beside < 150))
}

# Prints, in hundredths, how many cores a guest gets that reserves one and keeps four processes busy.
gluttons_cores() {
    local glutton='for n in 1 2 3 4; do timeout 20 md5sum /dev/zero & done; until wait; do :; done'
    potluck_as ada run --once "TIMEFORMAT=%P; { time { $glutton; }; } 2>&1" | cut -d. -f1
}

# An emulated machine is never quite idle, so even a guest that is alone is paused now and then.
glutton_for_cores_is_paused() {
    local alone beside
    # With this weight, the kernel alone would give it one and a half of the two cores beside the desktop.
    restart_with CPUWeight=300 && alone=$(gluttons_cores) || return
    systemd-run --quiet --unit desktop --slice user.slice sh -c 'md5sum /dev/zero & md5sum /dev/zero'
    beside=$(gluttons_cores)
    systemctl stop desktop
    echo "alone it had $alone% of a core, and beside a desktop $beside%"
    ((alone > 125 && beside > 0 && beside < 125))
}

only_the_node_gets_more_files() {
    local original node guest own
    original=$(property LimitNOFILESoft)
    node=$(prlimit --pid "$(property MainPID)" --nofile --output SOFT --noheadings)
    guest=$(potluck_as ada run --once 'ulimit -Sn; true')
    own=$(potluck_as bob run --once 'ulimit -Sn; true')
    echo "open files: the unit $original, the node $((node)), a guest $guest, the owner's task $own"
    ((node > original)) && [[ $guest == "$original" && $own == "$original" ]]
}

works_unmarked() {
    local unmark
    unmark="setfattr -x user.delegate $(unit_cgroup); setfattr -x trusted.delegate $(unit_cgroup)"
    restart_with "ExecStartPre=-+/bin/sh -c '$unmark'" || return
    ! getfattr --absolute-names --match - "$(unit_cgroup)" | grep '\.delegate$' &&
        isolation_is 'limits by cgroup$' && guest_has_limits
}

leaves_an_undelegated_cgroup() {
    restart_with Delegate=no && isolation_is 'namespaces$' && potluck_as ada run --once true
}

package_goes() {
    local file files left=0
    mapfile -t files < <(dpkg --listfiles potluck)
    systemctl disable --now $unit && systemctl stop buyer && dpkg --purge potluck || return
    for file in "${files[@]}" $profile; do
        if [[ $file == *potluck* && -e $file ]]; then
            echo "$file is left"
            left=$((left + 1))
        fi
    done
    ((left == 0)) && ! profile_is_loaded && systemctl reload apparmor.service
}

uname -srvm
systemctl --version | head -n 1
apparmor_parser --version | head -n 1

check 'the machine has swap, AppArmor and cgroup v2' machine_is_ready
check 'the package installs' package_installs
if [[ -e /etc/apparmor.d/abi/4.0 ]]; then
    check 'AppArmor 4 accepts the profile, and has it loaded' profile_is_accepted
fi
check "a guest runs under the package's unit" grid_starts
check 'the node limits by cgroup' isolation_is 'namespaces; limits by cgroup$'
check "a guest's cgroup limits its memory, swap and processes" guest_has_limits
check 'a guest that passes --memory is told so, and the next one runs' glutton_fails
check 'guests get under 15% of the CPU time beside a busy desktop' guests_give_way
check "the node raises its limit on open files, and tasks get the unit's" only_the_node_gets_more_files
check 'a guest that takes more cores than it reserved is paused, if others want them' glutton_for_cores_is_paused
check 'the node limits by cgroup where systemd does not mark what it delegates' works_unmarked
check 'the node does not with Delegate=no' leaves_an_undelegated_cgroup
check 'the package is removed without a trace' package_goes

((failed == 0)) || journalctl --no-pager --lines 40 --unit $unit
give_verdict

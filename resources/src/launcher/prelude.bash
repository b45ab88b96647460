# shellcheck shell=bash
# Bash reads this before a task's script. It notes the programs that the script names and this machine
# lacks, which neither the exit status nor stderr need show.

__potluck_notes=$POTLUCK_MISSING

command_not_found_handle() {
    printf '%s\0' "$1" 2>/dev/null >>"$__potluck_notes"
    printf '%s: command not found\n' "$1" >&2
    return 127
}

# Bash calls the handler above only for names without a slash.
__potluck_check_path() {
    local program=${1%%[[:space:]]*}
    if [[ $program == */* && $program != *[^[:alnum:]/._+-]* && ! -e $program ]]; then
        printf '%s\0' "$program" >>"$__potluck_notes"
    fi
}

if [[ $POTLUCK_CHECK_PATHS ]]; then
    set -o functrace
    trap '{ __potluck_check_path "$BASH_COMMAND" "$_"; } 2>/dev/null' DEBUG
fi
unset BASH_ENV POTLUCK_MISSING POTLUCK_CHECK_PATHS

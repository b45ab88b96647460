# shellcheck shell=bash
# The bash that runs a task's own command reads this after `notes.bash`. Together they note the programs that
# the command names and this machine lacks, which neither the exit status nor stderr need show.

__potluck_place=

# Bash calls `command_not_found_handle` only for names without a slash.
__potluck_check_path() {
    local program=${1%%[[:space:]]*}
    if [[ $program == */* && $program != *[^[:alnum:]/._+-]* && ! -e $program ]]; then
        __potluck_note "$program"
    fi
}

if [[ $POTLUCK_CHECK_PATHS ]]; then
    set -o functrace
    trap '{ __potluck_check_path "$BASH_COMMAND" "$_"; } 2>/dev/null' DEBUG
fi
if [[ $POTLUCK_BASH_ENV ]]; then BASH_ENV=$POTLUCK_BASH_ENV; else unset BASH_ENV; fi
unset POTLUCK_BASH_ENV POTLUCK_CHECK_PATHS

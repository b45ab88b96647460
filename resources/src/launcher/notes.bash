# shellcheck shell=bash
# Every bash that a task starts reads this. It only defines functions, so that `bash -eux` sees nothing of it.
# The launcher puts the path of its notes in place of the word in capitals.

__potluck_note() {
    printf '%s\0' "$1" >>@NOTES@
}

# Bash runs this in a subshell, and says itself what it would have without it.
command_not_found_handle() {
    {
        set +eux
        case "${__potluck_place+own}$#:$2" in
        # A script that does this only asks whether the program is there.
        2:--version | 2:-version | 2:version | 2:-V | 2:--help) ;;
        *) __potluck_note "$1" ;;
        esac
    } 2>/dev/null
    printf '%s%s: command not found\n' "${__potluck_place-${BASH_SOURCE[1]:-$0}: line ${BASH_LINENO[0]}: }" "$1" >&2
    return 127
}

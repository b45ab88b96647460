# shellcheck shell=bash
# Counts the checks in a machine, and prints the line by which the host judges them.

passed=0
failed=0

# Usage: check CLAIM COMMAND...
check() {
    if "${@:2}"; then
        passed=$((passed + 1))
        echo "ok   [${SECONDS}s] $1"
    else
        failed=$((failed + 1))
        echo "FAIL [${SECONDS}s] $1"
    fi
}

give_verdict() {
    if ((failed == 0)); then
        echo "verdict: all $passed checks passed"
    else
        echo "verdict: $failed of $((passed + failed)) checks failed"
    fi
}

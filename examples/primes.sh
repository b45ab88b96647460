#!/bin/bash
# Counts the primes up to LIMIT over the message channel. Rank 0 hands out one number at a time, and
# the other ranks test them. With replicas, the search outlasts the loss of a node.
#
#     potluck run --ranks 4 --replicas 2 ./primes.sh 10000
set -euo pipefail

# Writes a request, and leaves its answer in $from and $text.
ask() {
    echo "$*" >&"$POTLUCK_CHANNEL"
    read -r from text <&"$POTLUCK_CHANNEL"
}

master() {
    local next=2 working=$((POTLUCK_RANKS - 1)) found=0 sum=0
    while ((working > 0)); do
        ask recv
        if [[ $text == prime* ]]; then
            ((found += 1, sum += ${text#prime }))
        fi
        if ((next <= limit)); then
            ask send "$from" $((next++))
        else
            ask send "$from" stop
            working=$((working - 1))
        fi
    done
    echo "$found primes up to $limit, with a sum of $sum"
}

worker() {
    local verdict=ready divisor
    while ask send 0 "$verdict" && ask recv 0 && [[ $text != stop ]]; do
        verdict="prime $text"
        for ((divisor = 2; divisor * divisor <= text; divisor++)); do
            if ((text % divisor == 0)); then
                verdict=composite
                break
            fi
        done
    done
}

limit=${1-}
if [[ ! $limit =~ ^[1-9][0-9]*$ ]] || ((${POTLUCK_RANKS-0} < 2)); then
    echo "usage: potluck run --ranks N ./primes.sh LIMIT, with N at least 2" >&2
    exit 2
fi
if ((POTLUCK_RANK == 0)); then master; else worker; fi

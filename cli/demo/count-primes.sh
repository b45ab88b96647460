#!/bin/bash
# Counts the primes in block $1 of the integers, where a block holds $2 of them.
set -o pipefail
seq $((($1 - 1) * $2 + 1)) $(($1 * $2)) | factor | LC_ALL=C grep -cx '[0-9]*: [0-9]*'

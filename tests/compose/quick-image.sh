#!/bin/bash
# Usage: tests/compose/quick-image.sh BINARY NAME
# Makes the Dockerfile's last stage around a finished binary, in one commit. On some storage drivers
# `docker build` compares the whole file system after each line, and takes minutes.
set -euo pipefail

binary=$(realpath -e "$1")
cd "$(dirname "$0")/../.."
stage=$(tac Dockerfile | sed '/^FROM /q' | tac)
# Without -r, read joins continued lines.
# shellcheck disable=SC2162
while read word rest; do
    case $word in
    RUN) script+="$rest; " ;;
    COPY) script+="install --strip /built ${rest##* }; " ;;
    FROM | '#') ;;
    *) changes+=(--change "$word $rest") ;;
    esac
done <<<"$stage"

container=$(docker create --network none --volume "$binary:/built:ro" "$(tests/harness/base-image.sh)" sh -ec "$script")
trap 'docker rm "$container" >/dev/null' EXIT
docker start --attach "$container"
docker commit "${changes[@]}" "$container" "$2"

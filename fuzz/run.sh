#!/bin/bash
# Usage: fuzz/run.sh [SECONDS [TARGET...]]
# Needs stable Rust and a C++ compiler. A failing input is saved in fuzz/target/findings/.
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:-60}
targets=("${@:2}")
((${#targets[@]})) || targets=(messages members view expression template arguments token hours channel trace)

host=$(rustc --print host-tuple)
coverage=(-Cpasses=sancov-module)
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    coverage+=("-Cllvm-args=-sanitizer-coverage-$option")
done
# The product's own versions of its dependencies are the ones to test.
cp ../Cargo.lock .
# Naming the target keeps the flags off build scripts.
RUSTFLAGS=${coverage[*]} CARGO_BUILD_BUILD_DIR=target cargo build --target "$host" --target-dir target

# Every released frame is a starting point for the targets `messages`, `members` and `view`.
mkdir -p target/corpus/messages
shopt -s nullglob
{
    cut -f1 ../tests/fixtures/*/messages.tsv
    cut -f2 ../tests/frames/*.tsv ../tests/fixtures/*/frames.tsv
} | while read -r hex; do
    basenc --base16 --decode <<<"${hex^^}" >"target/corpus/messages/$(cksum <<<"$hex" | cut -d' ' -f1)"
done
cp -rT target/corpus/messages target/corpus/members
cp -rT target/corpus/messages target/corpus/view

status=0
for target in "${targets[@]}"; do
    mkdir -p "target/corpus/$target" target/findings
    options=(-max_total_time="$seconds" -timeout=5 -rss_limit_mb=1024 -max_len=2048 -verbosity=0 -print_final_stats=1)
    words=../tests/parsers/words/$target.txt
    [[ ! -e $words ]] || options+=(-dict="$words")
    echo "=== $target"
    FUZZ_TARGET=$target "target/$host/debug/fuzz" "${options[@]}" \
        -artifact_prefix="target/findings/$target-" "target/corpus/$target" || status=1
done
exit $status

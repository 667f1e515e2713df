#!/bin/sh
# earlier.sh [REVISION]: builds that commit's programs, and prints their folder. The default is the
# first commit that could take a bundle.
set -eu
cd "$(dirname "$0")/.."

first=$(git log --diff-filter=A --format=%H -- cli/src/upgrade/bundle.rs | tail -n 1)
commit=$(git rev-parse --verify "${1:-$first}^{commit}")
place="$(realpath -m "${CARGO_TARGET_DIR:-target}")/earlier"

if [ "$(cat "$place/commit" 2>/dev/null)" != "$commit" ]; then
    rm -rf "$place/source" "$place/commit"
    mkdir -p "$place/source"
    # The dependencies are mostly the same, so their builds are reused.
    [ -d "$place/release" ] || [ ! -d "$place/../release" ] || cp --archive "$place/../release" "$place"
    # With the commit's dates on its files, cargo would take another commit's build for this one's.
    git archive "$commit" | tar --extract --touch --directory "$place/source"
    (cd "$place/source" && CARGO_TARGET_DIR="$place" cargo build --release --locked --package quorumpi >&2)
    echo "$commit" >"$place/commit"
fi
echo "$place/release"

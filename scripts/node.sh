#!/bin/sh
# Installs what tests/browser needs, and prints the folders for PATH that hold it and Node.js. Where
# Node.js is missing or older than 20, one is fetched into .tools/ from conda-forge.
set -eu
cd "$(dirname "$0")/.."

own="$PWD/.tools/node/bin"
PATH="$own:$PATH"

if ! node --eval 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null; then
    command -v micromamba >/dev/null || {
        echo "error: the dashboard's tests and linters need Node.js 20 or later, or micromamba to fetch it" >&2
        exit 1
    }
    micromamba create --yes --quiet --prefix "$PWD/.tools/node" \
        --override-channels --channel conda-forge nodejs=22 >&2
fi

cd tests/browser
if ! cmp -s package-lock.json node_modules/.installed; then
    npm ci --ignore-scripts --no-audit --no-fund >&2
    cp package-lock.json node_modules/.installed
fi
echo "$PWD/node_modules/.bin:$own"

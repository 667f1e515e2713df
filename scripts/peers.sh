#!/bin/sh
# Prints the folder that holds the clients of `make test-peers`: kubectl, oc, helm, k9s, Prometheus,
# and a Python with the official client. It is the one that PEERS_BIN names, or one fetched into .tools/.
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.tools/peers"

if [ -n "${PEERS_BIN:-}" ]; then
    realpath -e "$PEERS_BIN"
    exit
fi
if [ ! -e "$prefix/complete" ] || [ ! -x "$prefix/bin/prometheus" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "error: micromamba is missing; install it, or set PEERS_BIN to a folder with kubectl," \
            "oc, helm, k9s, prometheus, promtool, and a python that has the package 'kubernetes'" >&2
        exit 1
    fi
    echo "Fetching the clients into $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        kubernetes-client=1.34.3 openshift-cli=4 kubernetes-helm=4 k9s prometheus >&2
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install --quiet --disable-pip-version-check 'kubernetes>=34,<35' >&2
    touch "$prefix/complete"
fi
# conda-forge's Prometheus lacks promtool. Debian's is only unpacked, since installing it starts a server.
if [ ! -x "$prefix/bin/promtool" ]; then
    (
        cd "$prefix"
        rm -f ./*.deb
        apt-get download promtool 2>/dev/null || apt-get download prometheus
        dpkg-deb --fsys-tarfile ./*.deb | tar --extract --strip-components 2 ./usr/bin/promtool
    ) >&2
fi
echo "$prefix/bin"

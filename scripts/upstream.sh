#!/bin/sh
# Prints the folder that holds etcd and Kubernetes' own programs: the one that UPSTREAM_BIN names, or
# one fetched into .tools/ from conda-forge.
set -eu

version=1.34.3
prefix="$(cd "$(dirname "$0")/.." && pwd)/.tools/upstream"

if [ -n "${UPSTREAM_BIN:-}" ]; then
    realpath -e "$UPSTREAM_BIN"
    exit
fi
if [ ! -x "$prefix/bin/kube-apiserver" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "error: micromamba is missing; install it, or set UPSTREAM_BIN to a folder with etcd," \
            "kubectl, kube-apiserver, kube-scheduler and kube-controller-manager $version" >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "kubernetes-server=$version" "kubernetes-client=$version" etcd >&2
fi
echo "$prefix/bin"

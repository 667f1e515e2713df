#!/bin/sh
# Fills dist/ARCH/ with the four static programs, their Debian package and their upgrade bundle.
set -eu
cd "$(dirname "$0")/.."

# A Pi 5's kernel has 16 KiB pages, and cannot map a segment that is aligned to less.
pi5_page_bytes=16384

fail() {
    echo "error: $*" >&2
    exit 1
}

arch=${1:-}
case $arch in
arm64) cpu=aarch64 page_bytes=$pi5_page_bytes emulator="qemu-aarch64-static -cpu cortex-a53" ;;
amd64) cpu=x86_64 page_bytes=4096 emulator=qemu-x86_64-static ;;
*) fail "usage: $0 arm64|amd64" ;;
esac
[ "$(uname -m)" != $cpu ] || emulator=""
built="${CARGO_TARGET_DIR:-target}/$cpu-unknown-linux-gnu/release"

check() {
    headers=$(LC_ALL=C readelf --wide --program-headers --dynamic "$1")
    case $headers in *INTERP* | *NEEDED*)
        fail "$1 needs shared libraries; unset CARGO_ENCODED_RUSTFLAGS, and check RUSTFLAGS"
        ;;
    esac
    for alignment in $(echo "$headers" | awk '$1 == "LOAD" { print $NF }'); do
        [ $((alignment)) -ge "$page_bytes" ] ||
            fail "$1 has a segment aligned to $((alignment)) bytes, and pages may have $page_bytes;
add -Clink-arg=-zmax-page-size=65536 to RUSTFLAGS"
    done
    $emulator "$1" --version >/dev/null || fail "$1 does not run"
}

# A build that is no tagged release names its commit, so that a cluster can tell it from the last.
release() {
    version=$($emulator "$built/quorumpi" --version)
    version=${version#quorumpi }
    build=$(git describe --tags --match "v$version" --always --dirty="-dirty$(date +%s)" 2>/dev/null) || build=""
    case $build in
    "" | "v$version") echo "$version" ;;
    *) echo "$version+${build#"v$version-"}" ;;
    esac
}

CARGO_PROFILE_RELEASE_STRIP=true scripts/cross.sh "$arch" build --release --package quorumpi

# The last folder stays whole until this one is.
draft="dist/.$arch.draft"
trap 'rm -rf "$draft"' EXIT
rm -rf "$draft"
mkdir -p "$draft"
for program in quorumpi quorumpi-control-plane quorumpi-node-agent quorumpi-firmware; do
    check "$built/$program"
    cp "$built/$program" "$draft"
done
EMULATOR=$emulator packaging/deb.sh "$arch" "$draft"
$emulator "$draft/quorumpi" upgrade pack "$draft/quorumpi-$arch.tar" --release "$(release)" >/dev/null
(cd "$draft" && sha256sum quorumpi* >SHA256SUMS)
rm -rf "dist/$arch"
mv "$draft" "dist/$arch"
echo "Made" "dist/$arch"/*.deb "dist/$arch"/*.tar

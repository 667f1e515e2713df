#!/bin/sh
# Installs whatever this machine lacks for the named purposes: demo, test, lint, qemu (the QEMU
# lab), ansible, bench, peers, browser, arm64 or amd64 (building for them), or bundle.
set -eu

PATH="$PATH:/usr/sbin:/sbin"
packages=""
backports=""

fail() {
    echo "error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# need PACKAGE CHECK...: asks for a Debian package unless the check succeeds.
need() {
    package=$1
    shift
    case "$packages " in *" $package "*) return ;; esac
    "$@" >/dev/null 2>&1 || packages="$packages $package"
}

has_c_headers() {
    echo '#include <stdio.h>' | cc -E -
}

# The built-in images hold busybox alone, without the libraries that a dynamic one needs.
has_static_busybox() {
    has busybox && ! ldd "$(command -v busybox)"
}

# need_component COMPONENT SUBCOMMAND: makes sure of one of cargo's optional subcommands.
need_component() {
    if ! cargo "$2" --version >/dev/null 2>&1; then
        has rustup || fail "cargo has no '$2' command; install Rust's $1"
        rustup component add "$1"
    fi
}

# need_compiler CPU ARCH: a C compiler for that architecture, and a way to run what it makes.
need_compiler() {
    need binutils has readelf
    [ "$(uname -m)" != "$1" ] || return 0
    need "gcc-$(echo "$1" | tr _ -)-linux-gnu" has "$1-linux-gnu-gcc"
    need "libc6-dev-$2-cross" test -e "/usr/$1-linux-gnu/lib/libc.a"
    need qemu-user-static has "qemu-$1-static"
}

# Bookworm's own QEMU has no Pi 4, and cannot be installed beside any part of the backported one.
need_qemu() {
    before=$packages
    need qemu-system-arm has qemu-system-aarch64
    need qemu-utils has qemu-img
    if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
        backports="$backports${packages#"$before"}"
        packages=$before
    fi
}

need_debian_keys() {
    need debian-archive-keyring test -s /usr/share/keyrings/debian-archive-keyring.gpg
}

# The lab would say this too, but only after the build.
check_namespaces() {
    [ "$(id -u)" -ne 0 ] || return 0
    unshare --map-root-user --net --mount true 2>/dev/null ||
        fail "the lab needs root or user namespaces, and this machine refuses you those.
On Ubuntu, allow them with: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
}

has cargo || fail "cargo is not in PATH; install Rust from https://rustup.rs"
need make has make
need gcc has cc
need libc6-dev has_c_headers

for purpose in "$@"; do
    case $purpose in
    demo | test)
        check_namespaces
        need runc has runc
        need conmon has conmon
        need nftables has nft
        need busybox-static has_static_busybox
        [ "$purpose" = demo ] || need python3 has python3
        [ "$purpose" = demo ] || need e2fsprogs has mke2fs
        [ "$purpose" = demo ] || need docker-registry has docker-registry
        [ "$purpose" = demo ] || need redis-tools has redis-check-rdb
        [ "$purpose" = demo ] || need skopeo has skopeo
        [ "$purpose" = demo ] || need apache2-utils has htpasswd
        [ "$purpose" = demo ] || need openssl has openssl
        [ "$purpose" = demo ] || need strace has strace
        [ "$purpose" = demo ] || need libfaketime test -d "/usr/lib/$(uname -m)-linux-gnu/faketime"
        if [ "$purpose" = test ] || ! has kubectl; then
            need curl has curl
            need ca-certificates test -s /etc/ssl/certs/ca-certificates.crt
        fi
        ;;
    lint)
        need python3-venv python3 -c 'import ensurepip'
        need shellcheck has shellcheck
        need systemd has systemd-analyze
        need_component rustfmt fmt
        need_component clippy clippy
        ;;
    qemu)
        need_qemu
        need_debian_keys
        need cpio has cpio
        need e2fsprogs has mke2fs
        need device-tree-compiler has fdtput
        need openssh-client has ssh
        ;;
    bench)
        need iproute2 has ip
        need hostname has hostname
        ;;
    ansible)
        need python3-venv python3 -c 'import ensurepip'
        need openssh-client has ssh
        ;;
    peers)
        need python3-venv python3 -c 'import ensurepip'
        need tmux has tmux
        ;;
    browser)
        need chromium has chromium
        need fonts-noto-core test -d /usr/share/fonts/truetype/noto
        need fonts-ipaexfont-gothic test -d /usr/share/fonts/opentype/ipaexfont-gothic
        ;;
    arm64) need_compiler aarch64 arm64 ;;
    amd64) need_compiler x86_64 amd64 ;;
    bundle)
        need_debian_keys
        need dpkg-dev has dpkg-scanpackages
        ;;
    *) fail "cannot set up for '$purpose'; the top of $0 lists the purposes" ;;
    esac
done

[ -n "$packages$backports" ] || exit 0
has apt-get || fail "this is not Debian or Ubuntu; install the equivalents of:$packages$backports"

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    else
        has sudo || fail "sudo is missing; as root, run: apt-get install$packages$backports"
        sudo "$@"
    fi
}

apt_install() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        --option DPkg::Lock::Timeout=600 "$@"
}

# Where apt lacks the backports, they are added to a copy of its sources, for this once.
install_backports() {
    sources=$(mktemp -d)
    trap 'rm -rf "$sources"' EXIT
    find /etc/apt/sources.list.d -maxdepth 1 ! -type d -exec cp {} "$sources" \;
    if [ -z "$(apt-get indextargets --no-release-info 'Release: bookworm-backports')" ]; then
        echo "deb $("$(dirname "$0")/debian-mirror.sh") bookworm-backports main" \
            >"$sources/quorumpi-backports.list"
    fi
    as_root apt-get update --option "Dir::Etc::sourceparts=$sources"
    apt_install --option "Dir::Etc::sourceparts=$sources" --target-release bookworm-backports "$@"
}

echo "Installing:$packages$backports" >&2
# What a caller prints may be its result, so apt's chatter goes beside the errors.
exec >&2
as_root apt-get update
# shellcheck disable=SC2086 # One word for each package.
[ -z "$packages" ] || apt_install $packages
# The package starts a registry for the whole network. The tests start their own, on loopback.
case "$packages " in *" docker-registry "*)
    [ ! -d /run/systemd/system ] || as_root systemctl disable --now docker-registry
    ;;
esac
# shellcheck disable=SC2086
[ -z "$backports" ] || install_backports $backports

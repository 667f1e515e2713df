#!/bin/sh
# Stops this board's containers, and leaves the agent's folder in memory as a power cut would: gone.
# The agent must have stopped. The argument is paths.run, if board.toml changes that.
set -eu

run=${1:-/run/quorumpi}
agent="$run/agent"
# A container's first process ignores SIGTERM unless it has asked for it, so many use all of this.
grace_tenths=30

# A container's conmon lives until the container has ended and its exit code is written.
any_conmon() {
    for file in "$agent"/pods/*/containers/*/conmon.pid; do
        [ -s "$file" ] || continue
        read -r pid <"$file" || true
        { read -r name <"/proc/$pid/comm"; } 2>/dev/null || continue
        [ "$name" != conmon ] || return 0
    done
    return 1
}

await_conmons() {
    tenths=0
    while any_conmon && [ $((tenths += 1)) -le $grace_tenths ]; do
        sleep 0.1
    done
}

# for_each_container COMMAND...: runs runc on all of them at once.
for_each_container() {
    for state in "$agent"/runc/*/; do
        [ -d "$state" ] || continue
        state=${state%/}
        runc --root "$agent/runc" "$@" "${state##*/}" &
    done
    wait
}

# This sends SIGTERM, and complains of those that have ended already.
for_each_container kill 2>/dev/null
await_conmons
for_each_container delete --force
await_conmons

for mount in "$agent"/pods/*/containers/*/rootfs "$agent"/pods/*/mounts/* "$agent"/pods/*/net; do
    if mountpoint --quiet "$mount"; then
        umount --lazy "$mount"
    fi
done
# The rules for Services lead to those containers. A board that never had any has no table.
nft delete table ip quorumpi 2>/dev/null || true
rm -rf --one-file-system "$agent" "$run/board-stopping"

#!/bin/sh
# The first process of quorumpi/hello: it listens on port 8080 and gives each connection to
# answer.sh.

# Requests that have reached port 8080 (1F90) get up to ten seconds to be answered.
stop() {
    echo "hello is stopping"
    tenths=0
    while grep -qsE ':1F90 [0-9A-F:]+ 0[13] ' /proc/net/tcp /proc/net/tcp6 &&
        [ $((tenths += 1)) -le 100 ]; do
        sleep 0.1
    done
    exit 0
}
# The kernel ignores a signal to a container's first process unless that has a handler for it.
trap stop TERM INT

GREETING="hello $VERSION from pod $(hostname) on node ${NODE_NAME:-unknown}"
export GREETING
echo "$GREETING: listening on port 8080"

# A second -l makes busybox's nc go on listening, and each one lets another connection queue.
nc -llllllllllllllllllllllllllllllllllllllllllllllllllllllllllllllll -p 8080 -e /bin/answer &
wait $!

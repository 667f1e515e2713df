#!/bin/sh
# What every script of a lesson begins with. A script stops at its first failure.
set -eu

kubectl() {
    command "$KUBECTL" "$@"
}

# On boards, what a lab would do is asked of the person.
quorumpi() {
    if [ "$1" = lab ] && [ -z "${QUORUMPI_LAB:-}" ]; then
        shift
        echo ">>> $*" >&2
    else
        "$QUORUMPI" "$@"
    fi
}

fact() {
    quorumpi lesson fact "$1"
}

# field OBJECT JSONPATH
field() {
    kubectl get "$1" --output "jsonpath={$2}"
}

# remove OBJECT...: deletes whichever exist, and waits for their pods.
remove() {
    kubectl delete --ignore-not-found --cascade=foreground --now "$@"
}

# eventually COMMAND...: tries for a minute.
eventually() {
    deadline=$(($(date +%s) + 60))
    until "$@" 2>/dev/null; do
        [ "$(date +%s)" -lt "$deadline" ] || {
            "$@"
            return
        }
        sleep 0.2
    done
}

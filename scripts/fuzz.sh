#!/bin/sh
# Runs each parser's property tests on fresh random input, side by side, for so many seconds.
set -eu
cd "$(dirname "$0")/.."

seconds=${1:-600}
cases=5000

# fuzz CRATE FILTER
fuzz() {
    program=$(echo "$built" | sed -n "s|.*(\(.*/$1-[0-9a-f]*\))\$|\1|p")
    end=$(($(date +%s) + seconds))
    inputs=0
    while [ "$(date +%s)" -lt "$end" ]; do
        report=$(PROPTEST_CASES=$cases "$program" --test-threads 1 "$2" 2>&1) || {
            echo "$report" >&2
            return 1
        }
        passed=$(echo "$report" | sed -n 's/^test result: ok. \([0-9]*\) passed.*/\1/p')
        inputs=$((inputs + passed * cases))
    done
    echo "$2: $inputs inputs, and no failure"
    [ "$inputs" -gt 0 ]
}

built=$(cargo test --workspace --locked --no-run 2>&1) || {
    echo "$built" >&2
    exit 1
}
jobs=""
for parser in protobuf selector patch; do
    fuzz quorumpi_apiserver "fuzz::$parser" &
    jobs="$jobs $!"
done
fuzz quorumpi_node_agent spdy::tests::properties &
status=0
for job in $jobs $!; do
    wait "$job" || status=1
done
exit $status

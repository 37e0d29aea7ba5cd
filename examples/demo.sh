#!/usr/bin/env bash
# Checks a run of the built-in model, first as it is and then with a fault injected. It needs
# racecheck and racecheck-infer on PATH.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# show STATUS COMMAND...: prints and runs a command that should exit with STATUS.
show() {
  local expected=$1 status=0
  shift
  echo "\$ $*"
  "$@" || status=$?
  ((status == expected)) && return
  echo "demo: $1 exited with $status, not $expected" >&2
  exit 2
}

printf '\n# A 40-layer model with random weights, split over 3 devices.\n'
show 0 racecheck-infer --devices=3 --trace=healthy.pb
show 0 racecheck healthy.pb

printf '\n# The same, but a device no longer waits for its input to arrive.\n'
show 0 racecheck-infer --devices=3 --fault=missing-boundary-wait --trace=faulty.pb
show 1 racecheck faulty.pb

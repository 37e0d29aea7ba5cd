#!/usr/bin/env bash
# Usage: symbols_test.sh ARCHIVE
# Checks that a sealed archive can meet a program's other libraries only through its interface.
set -euo pipefail
archive=$1
status=0

# expect_none WHAT LINES
expect_none() {
  [[ -z $2 ]] || {
    printf '%s:\n%s\n' "$1" "$(head <<<"$2")"
    status=1
  }
}

names() {
  nm --demangle --format=just-symbols "$@" "$archive"
}

libraries='absl|google::protobuf|re2::|ZSTD_|inflate|utf8proc|racecheck::'
interface='^racecheck::(sealed::Check|capture::Recorder::~?[A-Za-z]+)[[(]'
defined=$(names --defined-only)
global=$(names --defined-only --extern-only)

for inside in absl google::protobuf::DescriptorPool ZSTD_ racecheck::sealed::Check; do
  grep --quiet "$inside" <<<"$defined" || expect_none "Missing from the archive" "$inside"
done
expect_none "Global, but not of the interface" "$(grep -Ev "$interface" <<<"$global")"
expect_none "Left for the program to supply" "$(names --undefined-only | grep -E "$libraries")"
expect_none "COMDAT groups" "$(readelf --section-groups "$archive" | grep COMDAT)"
exit "$status"

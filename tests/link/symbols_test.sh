#!/usr/bin/env bash
# Usage: symbols_test.sh CHECKER_ARCHIVE RECORDER_ARCHIVE
# Checks that each archive can meet a program's other libraries only through its interface.
set -euo pipefail
status=0

# expect_none WHAT LINES
expect_none() {
  [[ -z $2 ]] || {
    printf '%s:\n%s\n' "$1" "$(head <<<"$2")"
    status=1
  }
}

libraries='absl|google::protobuf|re2::|pugi::|ZSTD_|inflate|utf8proc|racecheck'
method='~?[A-Za-z]+=?[[(]'
recorder="^racecheck::capture::(Recorder|Gate)::$method"

# check ARCHIVE INTERFACE INSIDE...: the interface is a pattern, and INSIDE are parts of names.
check() {
  local archive=$1 interface=$2 defined global undefined inside
  local names=(nm --demangle --format=just-symbols "$archive")
  defined=$("${names[@]}" --defined-only)
  global=$("${names[@]}" --defined-only --extern-only)
  undefined=$("${names[@]}" --undefined-only)
  for inside in "${@:3}"; do
    grep --quiet "$inside" <<<"$defined" || expect_none "Missing from $archive" "$inside"
  done
  expect_none "Global, but not of the interface" "$(grep -Ev "$interface" <<<"$global")"
  expect_none "Left for the program to supply" \
    "$(grep -E "$libraries" <<<"$undefined" | grep -Ev "$recorder")"
  expect_none "COMDAT groups" "$(readelf --section-groups "$archive" | grep COMDAT)"
}

functions='Check|Diff|operator<<|internal::Ask|internal::Describe|pypto::Read'
check "$1" "^racecheck_[a-z_]+$|^racecheck::(($functions)[[(]|(Trace|TaskGraph)::$method)" \
  absl google::protobuf::DescriptorPool ZSTD_ racecheck::Check racecheck_check_files
check "$2" "^racecheck_[a-z_]+$|$recorder" ZSTD_ Recorder::Append racecheck_record
expect_none "The checker's weight in the recorder" \
  "$(nm --demangle "$2" | grep -E 'absl|google::protobuf|racecheck::checker')"
exit "$status"

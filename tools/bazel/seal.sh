#!/usr/bin/env bash
# Usage: seal.sh ARCHIVE EXPORTS LINKER_ARGUMENT...
# The action behind sealed_archive.
set -euo pipefail
archive=$1 exports=$2
shift 2
object=${archive%.a}.o

# One object, so that references among the parts are settled before their names are hidden. COMDAT
# groups are dissolved: the final link matches them by name, whatever their symbols' binding, and
# would swap our copy of an inline function for the program's.
g++ -r -nostdlib -fuse-ld=bfd -Wl,--force-group-allocation -o "$object" "$@"
# objcopy cannot make a "unique" symbol (the static of an inline function) local, only a weak one.
# It also refuses an empty list.
nm --defined-only "$object" | awk '$2 == "u" { print $3 } END { print "#" }' >"$object.unique"
# zstd's tracing hooks and thread-local initialisers are optional, and must not bind to the program's.
nm --undefined-only "$object" |
  awk '$1 == "w" && $2 ~ /^(ZSTD_|_ZTH)/ { print $2, "sealed_absent_" NR }' >"$object.hooks"
objcopy --weaken-symbols="$object.unique" --redefine-syms="$object.hooks" "$object"
objcopy --wildcard --keep-global-symbols="$exports" --strip-debug "$object"
ar rcsD "$archive" "$object"
rm "$object"{,.unique,.hooks}

#!/usr/bin/env bash
# Usage: assemble.sh TARBALL FILE...
# Lays the files out as they are installed, and packs them. The same files give the same bytes.
set -euo pipefail
umask 022
tarball=$1
shift
here=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/tree

# put PLACE: writes standard input there.
put() {
  mkdir -p "$(dirname "$tree/$1")"
  cat >"$tree/$1"
}

for file; do
  case $file in
    */cli/racecheck | */runtime/racecheck-infer)
      install -D --strip --target-directory="$tree/bin" "$file"
      ;;
  esac
done
read -r _ version _ < <("$tree/bin/racecheck" --version)

for file; do
  name=${file##*/}
  case $file in
    examples/*) put "share/racecheck/$file" <"$file" ;;
    */tools/probes/racecheck/python/*) put "lib/${file#*/tools/probes/}" <"$file" ;;
    */tools/probes/racecheck/*) install -D --strip "$file" "$tree/lib/${file#*/tools/probes/}" ;;
    *.so) install -D --strip "$file" "$tree/lib/racecheck/$name" ;;
    *.a) put "lib/$name" <"$file" ;;
    *.proto) put "share/racecheck/$name" <"$file" ;;
    *.pc.in) sed "s/@VERSION@/$version/" "$file" | put "lib/pkgconfig/${name%.in}" ;;
    *.cmake.in) sed "s/@VERSION@/$version/" "$file" | put "lib/cmake/racecheck/${name%.in}" ;;
    # The recorder's headers move under racecheck/, the only folder that the package may claim.
    *.h)
      sed 's|^#include "capture/|#include "racecheck/capture/|' "$file" |
        put "include/racecheck/${file#racecheck/}"
      ;;
  esac
done
chmod +x "$tree"/share/racecheck/examples/*.sh

# The binaries hold these libraries, whose notices must travel with them.
for package in libabsl-dev libc6-dev libjemalloc-dev liblz4-dev \
  libprotobuf-dev libprotozero-dev libpugixml-dev libre2-dev libstdc++6 \
  libutf8proc-dev libxxhash-dev libzstd-dev rapidjson-dev zlib1g-dev; do
  notice=/usr/share/doc/$package/copyright
  [[ ! -f $notice ]] || put "share/racecheck/notices/${package%-dev}" <"$notice"
done

man_page() {
  awk -v program="$1" -v version="$version" -v summary="$2" -v other="$3" -f "$here/man_page.awk" |
    put "share/man/man1/$1.1"
}
overview=$("$tree/bin/racecheck" --help)
{
  echo "$overview"
  awk '/^Commands:/ { on = 1; next } !NF { on = 0 } on { print $1 }' <<<"$overview" |
    while read -r command; do
      printf '\n# %s\n' "$command"
      "$tree/bin/racecheck" "$command" --help
    done
} | man_page racecheck "find races in traces of device task graphs" racecheck-infer
"$tree/bin/racecheck-infer" --help |
  man_page racecheck-infer "run a language model and record its trace" racecheck

top=racecheck-$version-linux-$(uname -m)
mv "$tree" "$scratch/$top"
tar --create --directory="$scratch" --sort=name --owner=0 --group=0 --numeric-owner \
  --mtime=2020-01-01T00:00Z "$top" | gzip --no-name >"$tarball"

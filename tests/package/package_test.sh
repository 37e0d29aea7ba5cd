#!/usr/bin/env bash
# Usage: package_test.sh TARBALL
# Uses the release as someone would who has no checkout. docs/library.md quotes these commands.
set -euo pipefail
tarball=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

tar --extract --file="$tarball"
mv racecheck-* moved
PREFIX=$scratch/moved
export PATH=$PREFIX/bin:$PATH
read -r _ version _ < <(racecheck --version)

echo "== It stands alone"
[[ -z $(find "$PREFIX" -type l) ]] || fail "it has links"
[[ $(ls "$PREFIX/include") == racecheck ]] || fail "it has headers outside include/racecheck"
! grep -rE 'bazel-(out|bin)|execroot|@VERSION@' -I "$PREFIX" || fail "a file names the build"
! grep -rE '#include.*(absl|protobuf|\.pb\.h)' "$PREFIX/include" || fail "a header needs a library"
for name in trace report; do
  protoc -I"$PREFIX/share/racecheck" -o /dev/null "$name.proto"
done

echo "== The demo"
"$PREFIX/share/racecheck/examples/demo.sh" >demo.txt
grep '^error: read-write race' demo.txt

echo "== Each header compiles alone, in the oldest language that it promises"
strict=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror -I"$PREFIX/include")
headers=$PREFIX/include/racecheck
gcc "${strict[@]}" -std=c99 -x c -include racecheck/c/check.h - <<<'int used;'
gcc "${strict[@]}" -std=c99 -x c -include racecheck/c/recorder.h - <<<'int used;'
for header in "$headers"/{check,task_graph}.h; do
  g++ "${strict[@]}" -std=c++17 -fno-exceptions -x c++ -include "$header" - <<<''
done
g++ "${strict[@]}" -std=c++20 -x c++ -include racecheck/pypto/pypto.h - <<<''

echo "== The man pages have every flag"
has_flags() {
  local page=$PREFIX/share/man/man1/$1.1 text flag
  text=$(groff -man -ww -Tascii -P-cbou "$page" 2>warnings.txt)
  [[ ! -s warnings.txt ]] || fail "$page: $(<warnings.txt)"
  for flag in $("$@" --help | grep -oE -- '--[a-z-]+'); do
    [[ $text == *"$flag"* ]] || fail "$page lacks $flag"
  done
}
has_flags racecheck-infer
for command in check fix why; do has_flags racecheck "$command"; done

cp -r "$PREFIX/share/racecheck/examples" .

echo "== pkg-config, in C"
export PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig
[[ $(pkg-config --modversion racecheck) == "$version" ]] || fail "pkg-config has another version"
# shellcheck disable=SC2046
cc -std=c99 examples/harness.c $(pkg-config --cflags --libs racecheck) -o harness
./harness

echo "== The recorder alone, in a shared library"
read -ra flags < <(pkg-config --cflags --libs racecheck-recorder)
g++ -std=c++20 -shared -fPIC -Wl,-z,defs,-z,text -Dmain=RunEngine examples/my_engine.cc \
  "${flags[@]}" -o libengine.so
g++ -x c++ - -L. -lengine -Wl,-rpath,"$scratch" -o engine \
  <<<'int RunEngine(); int main() { return RunEngine(); }'
RACECHECK_TRACE=run.pb.zst ./engine
racecheck run.pb.zst

echo "== CMake"
export CFLAGS='-Wall -Wextra -Werror' CXXFLAGS='-Wall -Werror'
cmake -S examples -B build -DCMAKE_PREFIX_PATH="$PREFIX"
cmake --build build
ctest --test-dir build --output-on-failure
[[ -z ${CUDACXX:-} || -x build/launch_test ]] || fail "the launch test was not built"

echo "== CMake, in a project that has only C"
mkdir only_c
cat >only_c/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.20)
project(only_c C)
find_package(racecheck 999 QUIET)
if(racecheck_FOUND)
  message(FATAL_ERROR "It claims a version that it is not.")
endif()
find_package(racecheck $version EXACT REQUIRED)
add_executable(harness ../examples/harness.c)
target_link_libraries(harness racecheck::racecheck)
END
cmake -S only_c -B only_c/build -DCMAKE_PREFIX_PATH="$PREFIX"
cmake --build only_c/build
only_c/build/harness

#!/bin/bash
# `racecheck footprint` and rules files, through the shipped binary.
set -euo pipefail
racecheck=$PWD/cli/racecheck
samples=$PWD/capture/image
kernels=$PWD/tests/footprint/kernels.ptx
rules=$PWD/tests/footprint/testdata/version_1.rules
cd "$TEST_TMPDIR"

fail() {
  printf 'racecheck footprint %s\n' "$*" >&2
  cat out >&2
  exit 1
}

# Standard input is all that it must print, apart from the widths of columns.
prints() {
  "$racecheck" footprint "$@" >out 2>&1 || fail "$@"
  diff -b - out || fail "$@"
}

# Usage: says EXIT_CODE TEXT ARGUMENT...
says() {
  local code=0
  "$racecheck" footprint "${@:3}" >out 2>&1 || code=$?
  [[ $code == "$1" && $(tr -s ' ' <out) == *"$2"* ]] || fail "${@:3}" "should say: $2"
}

prints "$kernels" --kernel='gather|amplify' <<'END'
amplify
  given       arg0[16:20]=256 arg0[20:24]=1.0
  arg0[0:8]   read 1024  # exact
  arg0[8:16]  write 1024 # exact
gather
  given       arg3=256
  arg0        read anywhere # its address depends on a loaded index, taken to stay inside the allocation
  arg1        read 1024  # exact
  arg2        write 1024 # exact

2 kernels with grid 2,1,1 and block 128,1,1: 1 exact, 1 approximate, 0 opaque
END
says 0 "arg0 write 100 repeat 10 stride 512 # exact" "$kernels" --kernel=paint --grid=2,3 \
  --block=16x4 --set=arg1=0x200 --set=arg2=25 --set arg3=10
says 0 "arg0 read 1024 # exact" "$kernels" --kernel=optional_bias --set=arg2=null
says 0 "history write 40 # exact" "$kernels" --kernel=variables --set=arg0=10
says 0 "arg1 read 1024 # exact; before the dependency wait" "$kernels" --kernel=consume
says 0 " opaque it " "$kernels" --kernel=indirect
says 0 "arg0 write " "$kernels" --kernel=tensor_store

for file in zstd.fatbin lz4.fatbin relocatable.elf; do
  says 0 "arg5 write 4 at 1024 # exact" "$samples/$file" --architecture=sm_90
  says 0 "3 kernels" "$samples/$file"
done
says 0 "arg1 read-write anywhere # the kernel has no PTX" "$samples/sample.cubin"
says 0 "arg1 read anywhere # the kernel has no PTX" "$samples/sample.bundle"

for copy in "$rules" windows.rules wide.rules; do
  iconv --from-code=UTF-8 --to-code=UTF-16 "$rules" >wide.rules
  sed 's/$/\r/' "$rules" >windows.rules
  prints "$samples/sample.bundle" --kernel=mixed --rules="$copy" <<'END'
mixed
  given       arg0=1 arg2=256 arg4=256
  arg1        read up to 1024 # a rule gives it as a bound
  arg3[0:8]   read-write anywhere # the kernel has no PTX, so each pointer or variable stands for its whole allocation
  arg3[8:16]  read 8 at -1032 repeat 2 stride 1024 repeat 4 stride 16 # exact
  arg3[8:16]  write 8 at -1032 repeat 2 stride 1024 repeat 4 stride 16 # exact
  arg5        write anywhere # a rule gives it as a bound
  arg5        atomic 4 # exact
  factors     read-write anywhere # the kernel has no PTX, so each pointer or variable stands for its whole allocation
  gain        read-write anywhere # the kernel has no PTX, so each pointer or variable stands for its whole allocation
  table       read-write anywhere # the kernel has no PTX, so each pointer or variable stands for its whole allocation

1 kernel with grid 2,1,1 and block 128,1,1: 0 exact, 1 approximate, 0 opaque
END
done
says 0 "version_1.rules:9: the rule matched no kernel" "$kernels" --rules="$rules"
says 0 "does not fit it: its size is -4" "$samples/sample.cubin" --kernel=mixed --rules="$rules" \
  --set=arg4=-1

printf 'racecheck rules 2\n' >new.rules
printf 'racecheck rules 1\n\nk arg0 wirte 4\n' >typo.rules
head -c 1000 "$samples/zstd.fatbin" >cut.fatbin
says 2 "new.rules:1: it has version 2" "$kernels" --rules=new.rules
says 2 "typo.rules:3: expected read, write" "$kernels" --rules=typo.rules
says 2 "cut.fatbin: the fatbin is cut short" cut.fatbin
says 2 "typo.rules: not a program" typo.rules
says 2 "it has no kernels" "$racecheck"
says 2 "absent: No such file" absent
says 2 "name one program"
says 2 "matches the whole name of none" "$kernels" --kernel=gath
says 2 "--grid: expected one to three" "$kernels" --grid=1,0
says 2 "there is no arg9" "$kernels" --kernel=fill --set=arg9=1
says 2 "is no value for the 4 bytes of arg1" "$kernels" --kernel=fill --set=arg1=5000000000
says 2 "its members: arg0[0:8] arg0[8:16]" "$kernels" --kernel=amplify --set=arg0=1

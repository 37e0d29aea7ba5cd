#!/usr/bin/env bash
# Usage: make_stand_in.sh OUTPUT NAMES CORE [versioned]
# Links a shared object that exports the names in the file NAMES, and nothing else. Each is a
# trampoline that asks CORE what to run; see cuda/entry.h. OUTPUT's file name is the soname, and
# with "versioned" also the version node. A name followed by a number is only for that major version.
set -euo pipefail
output=$1 names=$2 core=$3
soname=${output##*/}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# Only the integer argument registers are kept: no modelled entry point takes a float by value.
cat >"$scratch/stand_in.s" <<'END'
  .section .note.GNU-stack, "", @progbits
  .text
enter:
  .cfi_startproc
  .irp register, rdi, rsi, rdx, rcx, r8, r9, rax
  push %\register
  .cfi_adjust_cfa_offset 8
  .endr
  mov %r11, %rdi
  call racecheck_virtual_enter@PLT
  mov %rax, %r11
  .irp register, rax, r9, r8, rcx, rdx, rsi, rdi
  pop %\register
  .cfi_adjust_cfa_offset -8
  .endr
  jmp *%r11
  .cfi_endproc

  .macro entry name, major
  .section .rodata
1:.asciz "\name"
  .data
  .balign 8
2:.quad 1b, \major, 0
  .text
  .globl \name
  .type \name, @function
\name:
  endbr64
  lea 2b(%rip), %r11
  jmp enter
  .size \name, . - \name
  .endm
END
awk -v major="${soname##*.}" '!/^#/ && (NF == 1 || $2 == major) { print "entry " $1 ", " major }' \
  "$names" >>"$scratch/stand_in.s"

flags=()
if [[ ${4:-} == versioned ]]; then
  echo "$soname { global: *; };" >"$scratch/version"
  flags=("-Wl,--version-script=$scratch/version")
fi
# shellcheck disable=SC2016
g++ -shared -nostdlib -fuse-ld=bfd -o "$output" "$scratch/stand_in.s" "$core" "${flags[@]}" \
  -Wl,-soname,"$soname" -Wl,-rpath,'$ORIGIN' -Wl,-z,now,-z,nodelete,--strip-all

#!/usr/bin/env bash
# Usage: make_exports.sh ENTRY_POINTS MAJOR
# Prints the assembly of a trampoline for each name. It asks racecheck_hip_enter what to run, and
# jumps there with the arguments untouched. Its data is an Export of entry.h.
set -euo pipefail

cat <<'END'
  .section .note.GNU-stack, "", @progbits
  .macro export name, kind, major
  .section .rodata
1:.string "\name"
  .data
  .p2align 3
2:.quad 1b
  .long \kind, \major
  .zero 24
  .text
  .globl \name
  .type \name, @function
\name:
  endbr64
  lea 2b(%rip), %r11
  jmp dispatch
  .size \name, . - \name
  .endm

  .macro each_argument move
  \move %rdi, 0
  \move %rsi, 8
  \move %rdx, 16
  \move %rcx, 24
  \move %r8, 32
  \move %r9, 40
  \move %xmm0, 48
  \move %xmm1, 56
  .endm
  .macro save register, at
  movq \register, \at(%rsp)
  .endm
  .macro restore register, at
  movq \at(%rsp), \register
  .endm

  .text
dispatch:
  .cfi_startproc
  sub $72, %rsp
  .cfi_def_cfa_offset 80
  each_argument save
  mov %r11, %rdi
  mov 72(%rsp), %rsi
  call racecheck_hip_enter@PLT
  each_argument restore
  add $72, %rsp
  .cfi_def_cfa_offset 8
  jmp *%rax
  .cfi_endproc
END
awk -v major="$2" '!/^#/ {
  print "  export " $1 ", " ($2 == "plain" ? 1 : $2 == "quiet" ? 2 : 0) ", " major
}' "$1"

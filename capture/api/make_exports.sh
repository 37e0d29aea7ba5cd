#!/usr/bin/env bash
# Usage: make_exports.sh ENTER MAJOR KIND LIST...
# Prints the assembly of a trampoline for each name in the lists. It asks the function ENTER what to
# run, and jumps there with the arguments untouched. Its data is an Export of entry.h.
#
# A line of a list is a name, and perhaps its kind (unmodelled, plain or quiet) if that is not KIND,
# or the one major version that has it.
set -euo pipefail
enter=$1 major=$2 kind=$3
shift 3

cat <<'END'
  .section .note.GNU-stack, "", @progbits
  .set unmodelled, 0
  .set plain, 1
  .set quiet, 2
  .macro export name, kind, major
  .section .rodata
1:.string "\name"
  .data
  .p2align 3
2:.quad 1b
  .long \kind, \major
  .quad 0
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
END
echo "  call $enter@PLT"
cat <<'END'
  each_argument restore
  add $72, %rsp
  .cfi_def_cfa_offset 8
  jmp *%rax
  .cfi_endproc
END
awk -v major="$major" -v kind="$kind" '!/^#/ && NF && ($2 !~ /^[0-9]/ || $2 == major) {
  print "  export " $1 ", " ($2 ~ /^[a-z]/ ? $2 : kind) ", " major
}' "$@"

// The assembler encodes each instruction, and none is run.
#include "capture/host/watch/instruction.h"

#include "gtest/gtest.h"

namespace racecheck::probe {
namespace {

#define DECODED(text)                                                                      \
  [] {                                                                                     \
    const std::uint8_t* code = nullptr;                                                    \
    asm(".pushsection .rodata\n1: " text "\n.popsection\nlea 1b(%%rip), %0" : "=r"(code)); \
    return Decode(code);                                                                   \
  }()

Instruction Exact(std::uint16_t bytes) { return {Instruction::kExact, bytes}; }

TEST(Instruction, Integers) {
  EXPECT_EQ(DECODED("movb $1, (%%rax)"), Exact(1));
  EXPECT_EQ(DECODED("movw %%cx, 8(%%r9)"), Exact(2));
  EXPECT_EQ(DECODED("addl $1, (%%rax)"), Exact(4));
  EXPECT_EQ(DECODED("cmpq %%rbx, (%%rax,%%rcx,8)"), Exact(8));
  EXPECT_EQ(DECODED("movzbq (%%rax), %%rcx"), Exact(1));
  EXPECT_EQ(DECODED("movswl (%%rax), %%ecx"), Exact(2));
  EXPECT_EQ(DECODED("movslq (%%rax), %%rcx"), Exact(4));
  EXPECT_EQ(DECODED("incw (%%rax)"), Exact(2));
  EXPECT_EQ(DECODED("pushq (%%rax)"), Exact(8));
}

TEST(Instruction, Vectors) {
  EXPECT_EQ(DECODED("movss %%xmm0, (%%rax)"), Exact(4));
  EXPECT_EQ(DECODED("mulsd (%%rax), %%xmm9"), Exact(8));
  EXPECT_EQ(DECODED("cvtss2sd (%%rax), %%xmm0"), Exact(4));
  EXPECT_EQ(DECODED("movq (%%rax), %%xmm0"), Exact(8));
  EXPECT_EQ(DECODED("movups %%xmm0, (%%rax)"), Exact(16));
  EXPECT_EQ(DECODED("vmovdqu %%ymm0, (%%rax)"), Exact(32));
  EXPECT_EQ(DECODED("vmovntdq %%ymm0, (%%r12)"), Exact(32));
  EXPECT_EQ(DECODED("vbroadcastss (%%rax), %%ymm0"), Exact(4));
  EXPECT_EQ(DECODED("vmovdqu64 %%zmm16, (%%rax)"), Exact(64));
  EXPECT_EQ(DECODED("vaddps (%%rax)%{1to16%}, %%zmm0, %%zmm0"), Exact(4));
}

TEST(Instruction, Atomics) {
  EXPECT_EQ(DECODED("lock addl $1, (%%rax)").atomic, log::HostAccess::kAdd);
  EXPECT_EQ(DECODED("lock orl $1, (%%rax)").atomic, log::HostAccess::kOtherAtomic);
  EXPECT_EQ(DECODED("lock xaddl %%ecx, (%%rax)").atomic, log::HostAccess::kOtherAtomic);
  EXPECT_EQ(DECODED("xchgl %%ecx, (%%rax)").atomic, log::HostAccess::kOtherAtomic);
}

TEST(Instruction, WhatIsNotOneRun) {
  EXPECT_EQ(DECODED("vpcmpeqb (%%rax), %%ymm0, %%ymm1"), (Instruction{Instruction::kBounded, 32}));
  EXPECT_EQ(DECODED("vmovups %%zmm0, (%%rax)%{%%k1%}").form, Instruction::kBounded);
  EXPECT_EQ(
      DECODED("vmovdqu8 %%ymm16, (%%rax)%{%%k2%}"),
      (Instruction{
          .form = Instruction::kMasked, .bytes = 32, .element_bytes = 1, .mask_register = 2}));
  EXPECT_EQ(DECODED("vgatherdps %%ymm0, (%%rax,%%ymm1,4), %%ymm2").form, Instruction::kScattered);
  EXPECT_EQ(
      DECODED("rep movsq"),
      (Instruction{.form = Instruction::kCopy, .element_bytes = 8, .repeats = true, .length = 3}));
  EXPECT_EQ(DECODED("stosb"),
            (Instruction{.form = Instruction::kFill, .element_bytes = 1, .length = 1}));
}

}  // namespace
}  // namespace racecheck::probe

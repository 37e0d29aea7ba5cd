#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "ptx/syntax/lexer.h"
#include "ptx/syntax/module.h"

namespace racecheck::ptx {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

TEST(PtxTest, ResolvesNamesInTheirOwnScopes) {
  const std::string text = R"(.version 8.0 /* { */
    .func (.param .b32 out) f(.param .align 8 .b8 in[24]) .pragma "}"; {
      .reg .b32 x;
      { .reg.b32 x; again: mov.b32 x, -0x10; bra again; }  // }
      { again: ld.global.L2::128B.v2.u32 {x, _}, [x+-8]; bra again; }
    })";
  const Result<Module> module = Module::Index(text);
  ASSERT_TRUE(module.ok()) << module.error().message;
  const Result<Function> function = module->Parse("f");
  ASSERT_TRUE(function.ok()) << function.error().message;
  EXPECT_EQ(function->variables[1].size, 24);
  const std::vector<Instruction>& code = function->instructions;
  ASSERT_EQ(code.size(), 4);
  EXPECT_EQ(code[0].operands[0].index, 1);
  EXPECT_EQ(code[0].operands[1].value, -16);
  EXPECT_EQ(code[1].operands[0].index, 0);
  EXPECT_EQ(code[2].operands[0].elements[0].index, 0);
  EXPECT_EQ(code[2].operands[1].value, -8);
  EXPECT_EQ(code[3].operands[0].index, 2);
}

TEST(PtxTest, DecodesModifiersAndKeepsThoseItDoesNotKnow) {
  const Result<Module> module = Module::Index(R"(.version 8.0 .entry k() {
      ld.global.nc.L2::128B .v4 .f32;
      cvt.rn.bf16x2.f32;
      frobnicate.shared::cluster.global.m16n8k32.e4m3;
    })");
  const Result<Function> function = module->Parse("k");
  ASSERT_TRUE(function.ok()) << function.error().message;
  const Instruction& load = function->instructions.at(0);
  EXPECT_EQ(load.opcode, "ld");
  EXPECT_EQ(load.space, Space::kGlobal);
  EXPECT_TRUE(load.Has(Modifier::kNc));
  EXPECT_EQ(load.modifiers.count(), 1);
  EXPECT_EQ(load.lanes, 4);
  EXPECT_TRUE(load.type.is_f32_or_f64());
  EXPECT_THAT(load.unknown_modifiers, ElementsAre("L2::128B"));

  const Instruction& conversion = function->instructions.at(1);
  EXPECT_THAT(conversion.type, FieldsAre(Type::Class::kBfloat, 32, true));
  EXPECT_THAT(conversion.source_type, FieldsAre(Type::Class::kFloat, 32, false));

  const Instruction& novel = function->instructions.at(2);
  EXPECT_EQ(novel.opcode, "frobnicate");
  EXPECT_EQ(novel.space, Space::kShared);
  EXPECT_EQ(novel.source_space, Space::kGlobal);
  EXPECT_TRUE(novel.Has(Modifier::kSharedCluster));
  EXPECT_THAT(novel.shape, FieldsAre(16, 8, 32));
  EXPECT_THAT(novel.unknown_modifiers, ElementsAre("e4m3"));
}

// A probe is handed text with no size, and passes one that is too large.
TEST(LexerTest, StopsAtAZeroByte) {
  for (const std::string before : {"", "// ", "/* ", "/* *", "\"a\\", "a:"}) {
    const std::string text = before + '\0' + "/\n */ \" beyond";
    Lexer lexer(text);
    while (!lexer.done()) ASSERT_LE(lexer.Take().end(), &text[before.size()]) << before;
    EXPECT_EQ(lexer.token().data(), &text[before.size()]) << before;
  }
  const std::string text = std::string("{ a") + '\0' + "}";
  Lexer lexer(text);
  lexer.SkipBlock();
  EXPECT_THAT(lexer.error(), HasSubstr("never closed"));
}

}  // namespace
}  // namespace racecheck::ptx

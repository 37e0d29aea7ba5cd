#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "ptx/syntax/module.h"

namespace racecheck::ptx {
namespace {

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
  EXPECT_TRUE(code[2].Has("L2::128B"));
  EXPECT_EQ(code[2].operands[0].elements[0].index, 0);
  EXPECT_EQ(code[2].operands[1].value, -8);
  EXPECT_EQ(code[3].operands[0].index, 2);
}

}  // namespace
}  // namespace racecheck::ptx

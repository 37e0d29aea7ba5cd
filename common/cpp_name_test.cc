#include "common/cpp_name.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace racecheck {
namespace {

using ::testing::_;
using ::testing::FieldsAre;

TEST(CppNameTest, ShortensASymbolStepByStep) {
  EXPECT_THAT(CppName("_ZN3ops5scaleIfEEvPT_i"),
              FieldsAre(_, "void ops::scale<float>(float*, int)", "ops::scale<float>", "ops::scale",
                        "scale"));
  EXPECT_THAT(CppName("f"), FieldsAre("f", "f", "f", "f", "f"));
}

TEST(CppNameTest, ShortensTheFunctionOfAFrame) {
  EXPECT_EQ(WithoutSignature("void (anonymous namespace)::f<int (*)(), 2>(int*)"),
            "f<int (*)(), 2>");
  EXPECT_EQ(PortableName("void engine::{anonymous}::Layer<T>::Run(int) const [with T = float]"),
            "engine::Layer::Run");
}

}  // namespace
}  // namespace racecheck

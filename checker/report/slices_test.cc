#include "checker/report/slices.h"

#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

namespace racecheck::report {
namespace {

std::string Slices(const std::string& shape, const std::string& overlap) {
  Finding finding;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      "kind: 'write-write' buffer { unit: 'float32' unit_bytes: 4 shape: [" + shape +
          "] } overlap {" + overlap + "}",
      &finding));
  return SlicesOf(finding).value_or("none");
}

TEST(Slices, ARunOfBytesIsItsLeastBox) {
  EXPECT_EQ(Slices("8, 16", "begin: 128 end: 256 every_byte: true"), "[2:4, :]");
  EXPECT_EQ(Slices("8, 16", "begin: 132 end: 140 every_byte: true"), "[2, 1:3]");
  EXPECT_EQ(Slices("8, 16", "begin: 132 end: 256 every_byte: true"), "some of [2:4, :]");
  EXPECT_EQ(Slices("8, 16", "begin: 128 end: 256"), "some of [2:4, :]");
  EXPECT_EQ(Slices("8, 16", "begin: 0 end: 2 every_byte: true"), "some of [0, 0]");
}

TEST(Slices, ATileKeepsItsColumnsIfItsRowsAreTheTensors) {
  const std::string tile = "row_begin: 0 row_end: 4 column_begin: 64 column_end: 128}";
  EXPECT_EQ(Slices("4, 8, 16", "begin: 64 end: 1664 tile { pitch_bytes: 512 " + tile), "[:, 1, :]");
  EXPECT_EQ(Slices("4, 8, 16", "begin: 64 end: 896 tile { pitch_bytes: 256 " + tile),
            "some of [0:2, :, :]");
}

TEST(Slices, BytesOutsideTheShapeHaveNone) {
  EXPECT_EQ(Slices("8, 16", "begin: 500 end: 516"), "none");
  EXPECT_EQ(Slices("8, 0", "begin: 0 end: 4"), "none");
  EXPECT_EQ(Slices("", "begin: 0 end: 4"), "none");
  EXPECT_EQ(Slices("4294967296, 4294967297", "begin: 0 end: 4"), "none");
}

}  // namespace
}  // namespace racecheck::report

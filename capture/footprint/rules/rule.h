// One line of a rules file:
//
//   KERNEL POINTER MODE [up to] BYTES [at OFFSET] [repeat COUNT stride BYTES]...
//   KERNEL POINTER MODE anywhere
//   KERNEL POINTER unused
//   KERNEL complete
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/footprint/rules/expression.h"
#include "capture/footprint/rules/kernel_pattern.h"
#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

struct Rule {
  enum class Form : uint8_t { kExact, kBound, kAnywhere, kUnused, kComplete };
  struct Repeat {
    Expression count;
    Expression stride_bytes;
  };

  static absl::StatusOr<Rule> Parse(std::string_view line);

  // The value of `pointer` in a launch.
  absl::StatusOr<uint64_t> Address(const Launch& launch) const;

  // What it says of a launch. Nothing if that is no byte, as with a null pointer.
  absl::StatusOr<std::optional<Access>> Evaluate(const Launch& launch, const Memory& memory) const;

  KernelPattern kernel;
  Form form = Form::kExact;
  Field pointer;
  Mode mode = Mode::kRead;
  Expression size_bytes;
  std::optional<Expression> offset_bytes;
  std::vector<Repeat> repeats;
};

}  // namespace racecheck::footprint

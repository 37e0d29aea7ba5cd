// The selector's reasoning as text for a person: the best candidates with their whole configs, what
// was rejected, and a simulation of the winner.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/gemm/config.h"
#include "kernels/gemm/rules.h"
#include "kernels/gemm/selector.h"

namespace racecheck::kernels::gemm {

// Reads "M,N,K". The operands are bf16.
absl::StatusOr<Problem> ParseProblem(std::string_view text);

absl::StatusOr<std::string> Explain(const Target& target, const Problem& problem,
                                    const Policy& policy = {});

// Explains "M,N,K" with fp32 inputs and bf16 weights, as the CPU's kernels take them.
absl::StatusOr<std::string> ExplainAsLaunched(std::string_view shape, const Target& target,
                                              const Policy& policy = {});

// Explains "M,N,K" on this processor with `threads`, with fp32 inputs and bf16 weights as its
// kernels take them, and then on each GPU in bf16.
absl::StatusOr<std::string> ExplainEverywhere(std::string_view shape, int threads,
                                              const Policy& policy = {});

}  // namespace racecheck::kernels::gemm

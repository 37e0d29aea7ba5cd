// Runs forms on the interpreter, compares results, and keeps those of a GPU in a file.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/result.h"
#include "ptx/execute/program.h"
#include "tests/execute/forms/forms.h"
#include "tests/execute/forms/meaning.h"

namespace racecheck::execute::forms {

// Those of each case, for one of kMasks after another. They start as kUntouched.
using Results = std::vector<Outputs>;
inline constexpr size_t kResults = kCases * kMasks.size();
inline constexpr Outputs kUntouched = {0x0123'4567'89ab'cdef, 0xfedc'ba98'7654'3210};

// It fails if a launch does not finish.
Result<Results> Interpret(const Form& form, const std::vector<Inputs>& cases,
                          Simd simd = BestSimd());

// In the order of Results.
std::vector<Expected> Expect(const Form& form, std::span<const Inputs> cases);

// Empty if `got` is as near to `wanted` as the ISA demands. Otherwise it shows the first that is
// not.
std::string Disagreement(const Form& form, std::span<const Inputs> cases,
                         std::span<const Expected> wanted, const Results& got);

// The same, with the interpreter's results as those that are wanted.
std::string DisagreementWithInterpreter(const Form& form, const Results& got);

struct Recording {
  std::string Serialize() const;
  static Result<Recording> Parse(const std::string& bytes);

  std::string device;  // It starts with kVirtual unless it is a GPU's name.
  std::map<std::string, Results> by_key;
};
inline constexpr std::string_view kVirtual = "virtual";

// It changes with the form's inputs, so that an old recording is never held against new ones.
std::string KeyOf(const Form& form);

}  // namespace racecheck::execute::forms

// The PTX of one module, which has several units if it was linked from relocatable code.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ptx/syntax/module.h"

namespace racecheck::execute {

// Gives the address of a unit's variable in global or constant memory.
using PlaceVariable = std::function<uint64_t(size_t unit, const ptx::Variable& variable)>;

class Code {
 public:
  Code() = default;
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  // Returns why the text cannot be read, if so.
  std::optional<Error> AddUnit(std::string text);
  const std::vector<ptx::Module>& units() const { return units_; }
  // The major and minor number of its `.version`, or zeros.
  std::pair<int, int> VersionOf(size_t unit) const;

  // The unit that defines a function, as unit `from` names it.
  std::optional<size_t> UnitOf(std::string_view function, size_t from) const;
  // What a variable starts as, addresses included. Zeros follow.
  std::string InitialBytes(size_t unit, const ptx::Variable& variable,
                           const PlaceVariable& place) const;

  // It depends on the name alone, so one kernel can call through a pointer that another stored.
  static uint64_t AddressOfFunction(std::string_view name);

 private:
  std::deque<std::string> texts_;
  std::vector<ptx::Module> units_;
};

}  // namespace racecheck::execute

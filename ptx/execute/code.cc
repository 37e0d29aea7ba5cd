#include "ptx/execute/code.h"

#include <algorithm>
#include <cstdio>
#include <utility>

namespace racecheck::execute {

std::optional<Error> Code::AddUnit(std::string text) {
  Result<ptx::Module> unit = ptx::Module::Index(texts_.emplace_back(std::move(text)));
  if (!unit.ok()) {
    texts_.pop_back();
    return unit.error();
  }
  units_.push_back(std::move(*unit));
  return std::nullopt;
}

std::pair<int, int> Code::VersionOf(size_t unit) const {
  const std::string& text = texts_[unit];
  const std::string line = text.substr(std::min(text.find(".version"), text.size()), 32);
  std::pair<int, int> version;
  std::sscanf(line.c_str(), ".version %3d.%3d", &version.first, &version.second);
  return version;
}

std::optional<size_t> Code::UnitOf(std::string_view function, size_t from) const {
  for (size_t i = 0; i < units_.size(); ++i) {
    const size_t unit = (from + i) % units_.size();
    if (units_[unit].Defines(function)) return unit;
  }
  return std::nullopt;
}

std::string Code::InitialBytes(size_t unit, const ptx::Variable& variable,
                               const PlaceVariable& place) const {
  const auto address_of = [&](std::string_view name) {
    const ptx::Variable* target = units_[unit].FindVariable(name);
    return target != nullptr ? place(unit, *target) : AddressOfFunction(name);
  };
  return ptx::InitialBytes(variable, address_of).value_or("");
}

uint64_t Code::AddressOfFunction(std::string_view name) {
  // Aligned, since a pointer to a member function keeps a flag in its lowest bit.
  return std::hash<std::string_view>()(name) << 4;
}

}  // namespace racecheck::execute

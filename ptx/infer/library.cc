#include "ptx/infer/library.h"

#include <utility>

#include "common/status.h"

namespace racecheck::footprint {
namespace {

absl::Status Unreadable(const Error& cause) {
  return InvalidInput("its code cannot be read: ", cause.message);
}

absl::StatusOr<Program> Build(const ptx::Module& module, std::string_view name) {
  Result<ptx::Function> function = module.Parse(name);
  if (!function.ok()) return Unreadable(function.error());
  return Program::Build(std::move(*function));
}

}  // namespace

absl::StatusOr<Library::Unit*> Library::UnitOf(std::string_view function, Unit* caller) {
  if (caller != nullptr && caller->module->Defines(function)) return caller;
  absl::Status failure = absl::NotFoundError("it has no PTX");
  for (Unit& unit : units_) {
    if (unit.read != nullptr) {
      Result<std::string> text = std::exchange(unit.read, nullptr)();
      if (text.ok()) unit.text = std::move(*text);
      unit.module = text.ok() ? ptx::Module::Index(unit.text) : text.error();
    }
    if (unit.module.ok() && unit.module->Defines(function)) return &unit;
    if (!unit.module.ok()) failure = Unreadable(unit.module.error());
  }
  return failure;
}

absl::StatusOr<Library::Code> Library::Find(std::string_view function, Unit* caller) {
  ASSIGN_OR_RETURN(Unit* const unit, UnitOf(function, caller));
  auto found = unit->programs.find(function);
  if (found == unit->programs.end()) {
    found = unit->programs.emplace(function, Build(*unit->module, function)).first;
  }
  RETURN_IF_ERROR(found->second.status());
  return Code{&*found->second, unit};
}

std::optional<ptx::Function> Library::Parse(std::string_view function) {
  const absl::StatusOr<Unit*> unit = UnitOf(function, nullptr);
  if (!unit.ok()) return std::nullopt;
  Result<ptx::Function> parsed = (*unit)->module->Parse(function);
  return parsed.ok() ? std::optional(std::move(*parsed)) : std::nullopt;
}

}  // namespace racecheck::footprint

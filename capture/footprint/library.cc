#include "capture/footprint/library.h"

#include <utility>

namespace racecheck::footprint {
namespace {

absl::Status Unreadable(absl::string_view cause) {
  return absl::InvalidArgumentError("its code cannot be read: " + std::string(cause));
}

absl::StatusOr<Program> Build(const ptx::Module& module, std::string_view name) {
  absl::StatusOr<ptx::Function> function = module.Parse(name);
  if (!function.ok()) return Unreadable(function.status().message());
  return Program::Build(*std::move(function));
}

}  // namespace

absl::StatusOr<Library::Code> Library::Find(std::string_view function, Unit* caller) {
  const auto defines = [&](const Unit* unit) {
    return unit != nullptr && unit->module.ok() && unit->module->Defines(function);
  };
  absl::Status failure = absl::NotFoundError("it has no PTX");
  Unit* unit = caller;
  for (size_t i = 0; !defines(unit); ++i) {
    if (i == entries_.size()) return failure;
    if (i == units_.size()) {
      Unit& fresh = units_.emplace_back(Unit{.entry = entries_[i], .module = failure});
      if (image::Result<std::string> text = image::Contents(fresh.entry); text.ok()) {
        fresh.text = std::move(*text);
        fresh.module = ptx::Module::Index(fresh.text);
      } else {
        fresh.module = absl::InvalidArgumentError(text.error().message);
      }
    }
    unit = &units_[i];
    if (!unit->module.ok()) failure = Unreadable(unit->module.status().message());
  }
  auto found = unit->programs.find(function);
  if (found == unit->programs.end()) {
    found = unit->programs.emplace(function, Build(*unit->module, function)).first;
  }
  if (!found->second.ok()) return found->second.status();
  return Code{&*found->second, unit};
}

}  // namespace racecheck::footprint

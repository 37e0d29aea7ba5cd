// The PTX of one module, read and parsed as it is needed.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "ptx/infer/program.h"
#include "ptx/syntax/module.h"

namespace racecheck::footprint {

class Library {
 public:
  using Reader = std::function<Result<std::string>()>;

  // One translation unit. Only relocatable code has several.
  struct Unit {
    size_t position = 0;
    Reader read;  // Null once it has been called.
    std::string text;
    Result<ptx::Module> module = Error();
    std::map<std::string, absl::StatusOr<Program>, std::less<>> programs;
  };
  struct Code {
    const Program* program = nullptr;
    Unit* unit = nullptr;
  };

  void AddUnit(Reader read) { units_.push_back({units_.size(), std::move(read)}); }

  // Looks in `caller` first, as units may have private functions of one name. NotFound if no unit
  // defines it; any other error completes "the launch is opaque because".
  absl::StatusOr<Code> Find(std::string_view function, Unit* caller = nullptr);

  // With all its instructions, which a Program lacks.
  std::optional<ptx::Function> Parse(std::string_view function);

 private:
  absl::StatusOr<Unit*> UnitOf(std::string_view function, Unit* caller);

  std::deque<Unit> units_;
};

}  // namespace racecheck::footprint

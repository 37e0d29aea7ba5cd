#include "ptx/infer/evaluate/evaluate.h"

#include <utility>

#include "ptx/infer/evaluate/walker.h"

namespace racecheck::footprint {

std::optional<Evaluation> Evaluate(Algebra& algebra, Library& library, Library::Code kernel,
                                   const Launch& launch, const PointerWords& pointers,
                                   const Memory& memory, Effort effort) {
  SymbolicDevice device = {algebra, library, launch, memory, effort};
  Frame frame(algebra, device.symbols, kernel, /*depth=*/0);
  for (uint32_t ordinal = 0; ordinal < pointers.size(); ++ordinal) {
    const size_t size = kernel.program->parameter_bytes[ordinal].size();
    frame.variable(kernel.program->function.result_count + ordinal) =
        device.private_memory.AddArgument(ordinal, launch.arguments[ordinal].substr(0, size),
                                          pointers[ordinal]);
  }
  Walker(device, frame, {.condition = algebra.True(), .points = launch.threads()})
      .RunFunction({.path = algebra.True(), .waited = algebra.False()});
  if (device.budget.spent()) return std::nullopt;

  Evaluation result = std::move(device.touches).Finish();
  result.newest_coordinate = device.symbols.newest_coordinate();
  std::vector<Expr*> roots;
  for (Touch& touch : result.touches) roots.insert(roots.end(), {&touch.address, &touch.condition});
  device.shared.Forward(roots, device.symbols.block());
  if (device.budget.spent()) return std::nullopt;
  return result;
}

}  // namespace racecheck::footprint

// Any PTX: each of its kernels is parsed, and analysed for a made-up launch.
#include "capture/footprint/analyzer.h"
#include "capture/footprint/example/example.h"
#include "capture/image/module.h"
#include "ptx/syntax/module.h"
#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  const auto unit = ptx::Module::Index(input);
  const Result<image::Module> module = image::Module::Open(input);
  if (!unit.ok() || !module.ok()) return false;
  const Result<image::Symbols> symbols = module->ReadSymbols();
  if (!symbols.ok()) return false;

  footprint::Analyzer analyzer;
  const footprint::ModuleId id = analyzer.AddModule({input});
  bool understood = false;
  for (const auto& [name, parameters] : symbols->kernels) {
    const auto code = unit->Parse(name);
    const footprint::Example example(
        footprint::GuessMembers(name, parameters, code.ok() ? &*code : nullptr), *symbols);
    const footprint::Footprint found = analyzer.Analyze({.module = id,
                                                         .kernel = name,
                                                         .grid = {3, 2, 1},
                                                         .block = {48, 2, 1},
                                                         .arguments = example.arguments()},
                                                        example);
    Require(code.ok() || !found.opaque.empty(), "a kernel that does not parse is opaque");
    for (const footprint::Access& access : found.accesses) {
      Require(access.region.run_bytes > 0, "an access has bytes");
    }
    understood = understood || found.opaque.empty();
  }
  return understood;
}

}  // namespace racecheck::fuzz

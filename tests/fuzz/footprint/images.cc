// Any file of device code, read down to its symbols, its PTX and its machine code.
#include "capture/image/image.h"
#include "capture/image/module.h"
#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  constexpr uint64_t kMaxBytes = 1 << 20;  // Larger entries only slow the fuzzer.
  if (input.starts_with("KPAK")) return image::CodeObjectInKpack(input, "k#0").ok();
  const auto modules = image::ModulesInFile(input);
  if (!modules.ok()) return false;
  bool has_kernels = false;
  for (const std::vector<std::string_view>& images : *modules) {
    const Result<image::Module> module = image::Module::Open(images);
    Require(module.ok(), "an image that was found opens");
    bool small = true;
    for (const image::Entry& entry : module->entries()) {
      Require(entry.stored.begin() >= input.begin() && entry.stored.end() <= input.end(),
              "an entry lies inside its file");
      const Result<std::string> contents = image::Contents(entry, kMaxBytes);
      Require(!contents.ok() || contents->size() <= entry.size, "an entry keeps to its size");
      small = small && entry.size <= kMaxBytes;
    }
    if (!small) continue;
    for (const image::Entry& entry : module->BestMachineCode()) {
      const Result<image::MachineCode> code = image::ReadMachineCode(entry);
      if (!code.ok()) continue;
      for (const auto& [name, kernel] : code->kernels) {
        Require(code->VariablesOf(kernel).size() <= code->parts.size(),
                "a variable is listed once");
      }
    }
    for (const image::Entry& entry : module->BestPtx()) {
      Require(!entry.in_cubin || image::Contents(entry).ok(), "a text that was found can be read");
    }
    for (const uint32_t architecture : {image::kAnyArchitecture, 90U}) {
      const Result<image::Symbols> symbols = module->ReadSymbols(architecture);
      has_kernels = has_kernels || (symbols.ok() && !symbols->kernels.empty());
    }
  }
  return has_kernels;
}

}  // namespace racecheck::fuzz

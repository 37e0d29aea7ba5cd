#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <unordered_map>

#include "capture/footprint/argument_scan.h"
#include "capture/footprint/footprint.h"
#include "capture/footprint/library.h"
#include "capture/footprint/outline.h"
#include "capture/image/module.h"

namespace racecheck::footprint {
namespace {

constexpr size_t kMaxOutlinesPerKey = 32;
constexpr size_t kMaxCachedShapes = 1 << 20;

struct Module {
  std::vector<std::string_view> images;
  std::optional<image::Result<image::Module>> opened;
  std::map<uint32_t, Library> libraries;  // By the device's architecture.
  std::optional<image::Result<image::Symbols>> symbols;
};

template <typename T>
void Append(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// All that an outline depends on, but for its pointers. Bytes that no address or branch reads are
// left out: a learning rate, or the padding of a struct.
std::string KeyOf(const Program& kernel, const Launch& launch, const Memory& memory,
                  PointerWords& pointers) {
  std::string key;
  Append(key, reinterpret_cast<uintptr_t>(&kernel));
  Append(key, launch.grid);
  Append(key, launch.block);
  Append(key, launch.dynamic_shared_bytes);
  for (size_t ordinal = 0; ordinal < kernel.parameter_bytes.size(); ++ordinal) {
    const std::vector<bool>& matters = kernel.parameter_bytes[ordinal];
    std::vector<bool>& words = pointers.emplace_back();
    for (size_t offset = 0; offset < matters.size(); offset += sizeof(uint64_t)) {
      uint64_t word = 0;
      size_t used = 0;
      for (size_t i = 0; i < sizeof(word) && offset + i < matters.size(); ++i) {
        if (!matters[offset + i]) continue;
        word |= uint64_t{static_cast<uint8_t>(launch.arguments[ordinal][offset + i])} << 8 * i;
        ++used;
      }
      const bool is_pointer = used == sizeof(word) && word >= kLowestAddress &&
                              (memory.AllocationAt(word) || memory.AllocationAt(word - 1));
      words.push_back(is_pointer);
      key.push_back(is_pointer ? 'p' : 'v');
      if (!is_pointer && used != 0) Append(key, word);
    }
  }
  return key;
}

// Empty if the launch suits the kernel.
std::string Mismatch(const Program& kernel, const Launch& launch) {
  if (!kernel.function.is_kernel) return "it is not a kernel";
  if (launch.arguments.size() != kernel.parameter_bytes.size()) {
    return "it takes " + std::to_string(kernel.parameter_bytes.size()) + " arguments, and " +
           std::to_string(launch.arguments.size()) + " were recorded";
  }
  for (size_t ordinal = 0; ordinal < launch.arguments.size(); ++ordinal) {
    if (launch.arguments[ordinal].size() < kernel.parameter_bytes[ordinal].size()) {
      return "its argument " + std::to_string(ordinal) + " was not recorded in full";
    }
  }
  return "";
}

// The architecture of the code that the device runs: machine code of its own generation if there
// is any, and otherwise the PTX.
uint32_t ArchitectureThatRuns(const image::Module& module, uint32_t device, uint32_t of_ptx) {
  if (device == 0) return of_ptx;
  uint32_t best = 0;
  for (const image::Entry& entry : module.entries()) {
    if (entry.format == image::Entry::Format::kCubin && entry.architecture / 10 == device / 10 &&
        entry.architecture <= device) {
      best = std::max(best, entry.architecture);
    }
  }
  return best != 0 ? best : std::min(of_ptx, device);
}

std::vector<ArgumentUse> UsesOf(Module& module, const Launch& launch) {
  if (!module.symbols) module.symbols.emplace((*module.opened)->ReadSymbols(launch.architecture));
  std::vector<ArgumentUse> uses;
  if (!module.symbols->ok()) return uses;
  const auto kernel = (*module.symbols)->kernels.find(launch.kernel);
  if (kernel == (*module.symbols)->kernels.end()) return uses;
  for (const image::Parameter& parameter : kernel->second) {
    using Use = image::Parameter::Use;
    uses.push_back(parameter.use == Use::kReadOnlyPointer    ? ArgumentUse::kReadOnly
                   : parameter.use == Use::kWriteOnlyPointer ? ArgumentUse::kWriteOnly
                                                             : ArgumentUse::kUnknown);
  }
  return uses;
}

// For a kernel whose code is not followed, so that nothing is known of its waits.
Footprint FromArguments(const Launch& launch, const Memory& memory, std::string opaque,
                        const std::vector<ArgumentUse>& uses = {}) {
  const Doubt doubt = opaque.empty() ? Doubt::kNoPtx : Doubt::kTooComplex;
  return {.accesses = ScanArguments(launch, memory, doubt, uses), .opaque = std::move(opaque)};
}

void AddScan(const Launch& launch, const Memory& memory, Doubt doubt, bool all,
             Footprint& footprint) {
  const size_t found = footprint.accesses.size();
  for (Access& scanned : ScanArguments(launch, memory, doubt)) {
    const auto same_origin = [&](const Access& access) {
      return access.argument == scanned.argument &&
             access.argument_offset == scanned.argument_offset;
    };
    if (all ||
        std::none_of(footprint.accesses.begin(), footprint.accesses.begin() + found, same_origin)) {
      footprint.accesses.push_back(std::move(scanned));
    }
  }
}

}  // namespace

class Analyzer::Impl {
 public:
  ModuleId AddModule(std::vector<std::string_view> images) {
    modules_.push_back({std::move(images)});
    return modules_.size() - 1;
  }

  Footprint Analyze(const Launch& launch, const Memory& memory) {
    if (launch.module >= modules_.size())
      return FromArguments(launch, memory, "its module was not recorded");
    if (std::ranges::count(launch.grid, 0) + std::ranges::count(launch.block, 0) != 0) return {};
    Module& module = modules_[launch.module];
    if (!module.opened) module.opened.emplace(image::Module::Open(module.images));
    if (!module.opened->ok()) {
      return FromArguments(launch, memory,
                           "its code cannot be read: " + module.opened->error().message);
    }
    const image::Module& images = **module.opened;
    auto library = module.libraries.find(launch.architecture);
    if (library == module.libraries.end()) {
      library =
          module.libraries.emplace(launch.architecture, images.BestPtx(launch.architecture)).first;
    }
    const absl::StatusOr<Library::Code> kernel = library->second.Find(launch.kernel);
    if (absl::IsNotFound(kernel.status())) {
      const bool has_machine_code = std::ranges::any_of(
          images.entries(),
          [](const image::Entry& entry) { return entry.format != image::Entry::Format::kPtx; });
      if (!has_machine_code) return FromArguments(launch, memory, "its module does not hold it");
      return FromArguments(launch, memory, "", UsesOf(module, launch));
    }
    if (!kernel.ok()) return FromArguments(launch, memory, std::string(kernel.status().message()));
    if (std::string problem = Mismatch(*kernel->program, launch); !problem.empty()) {
      return FromArguments(launch, memory, std::move(problem));
    }

    Footprint footprint = Evaluate(library->second, *kernel, launch, memory);
    const uint32_t of_ptx = kernel->unit->module->architecture();
    const uint32_t running = ArchitectureThatRuns(images, launch.architecture, of_ptx);
    if (running != of_ptx) {
      for (std::vector<Access>* accesses : {&footprint.accesses, &footprint.unplaced}) {
        for (Access& access : *accesses) {
          if (access.exact()) access.doubt = Doubt::kOtherArchitecture;
        }
      }
    }
    // Another generation often has a body of its own.
    if (running / 10 != of_ptx / 10) {
      AddScan(launch, memory, Doubt::kOtherArchitecture, /*all=*/true, footprint);
    } else if (!footprint.opaque.empty()) {
      AddScan(launch, memory, Doubt::kTooComplex, /*all=*/false, footprint);
    }
    return footprint;
  }

  const Statistics& statistics() const { return statistics_; }

 private:
  Footprint Evaluate(Library& library, Library::Code kernel, const Launch& launch,
                     const Memory& memory) {
    PointerWords pointers;
    std::string key = KeyOf(*kernel.program, launch, memory, pointers);
    if (const auto found = outlines_.find(key); found != outlines_.end()) {
      for (const Outline& outline : found->second) {
        if (Serves(outline, launch, memory)) return Locate(outline, launch, memory);
      }
    }
    Outline outline = Sketch(library, kernel, launch, pointers, memory);
    ++statistics_.evaluations;
    statistics_.steps += outline.steps;
    Footprint footprint = Locate(outline, launch, memory);
    if (outline.read_memory) return footprint;

    cached_shapes_ += outline.pointers.size();
    for (const Outline::Group& group : outline.groups) cached_shapes_ += group.shapes.size();
    if (cached_shapes_ > kMaxCachedShapes) {
      outlines_.clear();
      cached_shapes_ = 0;
    }
    std::vector<Outline>& alike = outlines_[std::move(key)];
    if (alike.size() == kMaxOutlinesPerKey) alike.erase(alike.begin());
    alike.push_back(std::move(outline));
    return footprint;
  }

  std::deque<Module> modules_;
  std::unordered_map<std::string, std::vector<Outline>> outlines_;
  size_t cached_shapes_ = 0;
  Statistics statistics_;
};

Analyzer::Analyzer() : impl_(std::make_unique<Impl>()) {}
Analyzer::~Analyzer() = default;

ModuleId Analyzer::AddModule(std::vector<std::string_view> images) {
  return impl_->AddModule(std::move(images));
}

Footprint Analyzer::Analyze(const Launch& launch, const Memory& memory) {
  return impl_->Analyze(launch, memory);
}

const Analyzer::Statistics& Analyzer::statistics() const { return impl_->statistics(); }

}  // namespace racecheck::footprint

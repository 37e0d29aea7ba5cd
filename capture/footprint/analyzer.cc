#include "capture/footprint/analyzer.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>

#include "capture/footprint/bounds.h"
#include "capture/image/module.h"
#include "ptx/infer/inference.h"

namespace racecheck::footprint {
namespace {

struct Ptx {
  std::vector<image::Entry> entries;
  Library library;  // A unit for each.
};

struct Module {
  std::vector<std::string_view> images;
  std::optional<Result<image::Module>> opened;
  std::map<uint32_t, Ptx> ptx;  // By the device's architecture.
  std::optional<Result<image::Symbols>> symbols;
  std::map<const char*, Result<image::MachineCode>> machine_code;  // By its entry's bytes.
};

const Result<image::Module>& Open(Module& module) {
  if (!module.opened) module.opened.emplace(image::Module::Open(module.images));
  return *module.opened;
}

Ptx& PtxFor(Module& module, uint32_t architecture) {
  const auto [known, is_new] = module.ptx.try_emplace(architecture);
  Ptx& ptx = known->second;
  if (!is_new) return ptx;
  ptx.entries = (*module.opened)->BestPtx(architecture);
  for (const image::Entry& entry : ptx.entries) {
    ptx.library.AddUnit([entry] { return image::Contents(entry); });
  }
  return ptx;
}

// How far the code that the device runs may be from the PTX that was followed.
enum class Likeness : uint8_t { kSame, kSameGeneration, kOtherBody };

// Another generation, or a target such as sm_90a, often has a body of its own.
Likeness Compare(const image::Entry& running, const image::Entry& ptx) {
  if (running.architecture / 10 != ptx.architecture / 10) return Likeness::kOtherBody;
  if (running.specific && !ptx.specific) return Likeness::kOtherBody;
  return running.architecture == ptx.architecture ? Likeness::kSame : Likeness::kSameGeneration;
}

// A device runs machine code of its own generation if there is any, and otherwise the PTX. One that
// is not known may run any entry.
Likeness LikenessOf(const image::Module& module, uint32_t device, const image::Entry& ptx) {
  if (device == image::kAnyArchitecture) {
    Likeness least = Likeness::kSame;
    for (const image::Entry& entry : module.entries()) least = std::max(least, Compare(entry, ptx));
    return least;
  }
  for (const image::Entry& entry : module.BestMachineCode(device)) {
    if (entry.architecture / 10 == device / 10 && entry.architecture <= device) {
      return Compare(entry, ptx);
    }
  }
  return Compare({.architecture = std::min(ptx.architecture, device)}, ptx);
}

// What the kernel's metadata promises of each argument.
std::vector<Mode> ModesOf(Module& module, const Launch& launch) {
  if (!module.symbols) module.symbols.emplace((*module.opened)->ReadSymbols(launch.architecture));
  std::vector<Mode> modes;
  if (!module.symbols->ok()) return modes;
  const auto kernel = (*module.symbols)->kernels.find(launch.kernel);
  if (kernel == (*module.symbols)->kernels.end()) return modes;
  for (const image::Parameter& parameter : kernel->second) {
    using Use = image::Parameter::Use;
    modes.push_back(parameter.use == Use::kReadOnlyPointer    ? Mode::kRead
                    : parameter.use == Use::kWriteOnlyPointer ? Mode::kWrite
                                                              : Mode::kReadWrite);
  }
  return modes;
}

Footprint Opaque(const Launch& launch, const Memory& memory, std::string reason) {
  return {.accesses = ScanArguments(launch, memory, Doubt::kTooComplex),
          .opaque = std::move(reason)};
}

// What the machine code shows of a kernel.
struct MachineKernel {
  std::vector<image::Variable> variables;
  image::DependencyWait wait;
};

Result<MachineKernel> FindMachineKernel(Module& module, const Launch& launch) {
  for (const image::Entry& entry : (*module.opened)->BestMachineCode(launch.architecture)) {
    auto read = module.machine_code.find(entry.stored.data());
    if (read == module.machine_code.end()) {
      read = module.machine_code.emplace(entry.stored.data(), image::ReadMachineCode(entry)).first;
    }
    const Result<image::MachineCode>& code = read->second;
    if (!code.ok()) return Error{"its code cannot be read: " + code.error().message};
    if (const auto kernel = code->kernels.find(launch.kernel); kernel != code->kernels.end()) {
      if (module.images.size() > 1 && code->HasImports(kernel->second)) {
        return Error{"it has no PTX, and uses what another unit defines"};
      }
      return MachineKernel{code->VariablesOf(kernel->second), kernel->second.wait};
    }
  }
  return Error{"its module does not hold it"};
}

Footprint WithoutPtx(Module& module, const Launch& launch, const Memory& memory) {
  const Result<MachineKernel> machine = FindMachineKernel(module, launch);
  if (!machine.ok()) return Opaque(launch, memory, machine.error().message);
  Footprint footprint = {.accesses =
                             ScanArguments(launch, memory, Doubt::kNoPtx, ModesOf(module, launch))};
  AddVariables(machine->variables, memory, Doubt::kNoPtx, footprint);
  AddPointees(memory, footprint.accesses);
  PlaceAroundWait(machine->wait, footprint);
  return footprint;
}

// Widens what the PTX touches to what other code for the same kernel may.
void AddOtherBody(Module& module, const Launch& launch, const Memory& memory, Doubt doubt,
                  Footprint& footprint) {
  Footprint other = {.accesses = ScanArguments(launch, memory, doubt)};
  const Result<MachineKernel> machine = FindMachineKernel(module, launch);
  if (machine.ok()) AddVariables(machine->variables, memory, doubt, other);
  AddPointees(memory, other.accesses);
  std::ranges::move(other.accesses, std::back_inserter(footprint.accesses));
  std::ranges::move(other.unplaced, std::back_inserter(footprint.unplaced));
  if (machine.ok()) PlaceAroundWait(machine->wait, footprint);
}

// For an opaque launch: the pointers of which nothing is listed yet.
void AddUnlistedArguments(const Launch& launch, const Memory& memory, Footprint& footprint) {
  const size_t found = footprint.accesses.size();
  for (Access& scanned : ScanArguments(launch, memory, Doubt::kTooComplex)) {
    const auto same_origin = [&](const Access& access) {
      return access.argument == scanned.argument &&
             access.argument_offset == scanned.argument_offset;
    };
    if (std::none_of(footprint.accesses.begin(), footprint.accesses.begin() + found, same_origin)) {
      footprint.accesses.push_back(std::move(scanned));
    }
  }
}

}  // namespace

struct Analyzer::State {
  std::deque<Module> modules;
  Inference inference;
};

Analyzer::Analyzer() : state_(std::make_unique<State>()) {}
Analyzer::~Analyzer() = default;

ModuleId Analyzer::AddModule(std::vector<std::string_view> images) {
  state_->modules.push_back({std::move(images)});
  return state_->modules.size() - 1;
}

Footprint Analyzer::Analyze(const Launch& launch, const Memory& memory) {
  if (launch.module >= state_->modules.size())
    return Opaque(launch, memory, "its module was not recorded");
  if (std::ranges::count(launch.grid, 0) + std::ranges::count(launch.block, 0) != 0) return {};
  Module& module = state_->modules[launch.module];
  if (!Open(module).ok()) {
    return Opaque(launch, memory, "its code cannot be read: " + module.opened->error().message);
  }
  auto& [entries, library] = PtxFor(module, launch.architecture);
  const absl::StatusOr<Library::Code> kernel = library.Find(launch.kernel);
  if (absl::IsNotFound(kernel.status())) return WithoutPtx(module, launch, memory);
  absl::StatusOr<Footprint> inferred =
      kernel.ok() ? state_->inference.Infer(library, *kernel, launch, memory) : kernel.status();
  if (!inferred.ok()) return Opaque(launch, memory, std::string(inferred.status().message()));

  Footprint footprint = *std::move(inferred);
  const Likeness likeness =
      LikenessOf(**module.opened, launch.architecture, entries[kernel->unit->position]);
  const Doubt doubt = launch.architecture == image::kAnyArchitecture ? Doubt::kUnknownArchitecture
                                                                     : Doubt::kOtherArchitecture;
  if (likeness != Likeness::kSame) {
    for (std::vector<Access>* accesses : {&footprint.accesses, &footprint.unplaced}) {
      for (Access& access : *accesses) {
        if (access.exact()) access.doubt = doubt;
      }
    }
  }
  if (likeness == Likeness::kOtherBody) {
    AddOtherBody(module, launch, memory, doubt, footprint);
  } else if (!footprint.opaque.empty()) {
    AddUnlistedArguments(launch, memory, footprint);
  }
  return footprint;
}

bool Analyzer::RunsItsPtx(const Launch& launch) {
  if (launch.module >= state_->modules.size()) return false;
  Module& module = state_->modules[launch.module];
  return Open(module).ok() &&
         std::ranges::all_of(PtxFor(module, launch.architecture).entries, [&](const auto& entry) {
           return LikenessOf(**module.opened, launch.architecture, entry) == Likeness::kSame;
         });
}

std::optional<ptx::Function> Analyzer::PtxOf(const Launch& launch) {
  std::deque<Module>& modules = state_->modules;
  if (launch.module >= modules.size() || !Open(modules[launch.module]).ok()) return {};
  return PtxFor(modules[launch.module], launch.architecture).library.Parse(launch.kernel);
}

const Statistics& Analyzer::statistics() const { return state_->inference.statistics(); }

}  // namespace racecheck::footprint

#include "capture/lower/work/kernels.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/footprint/analyzer.h"
#include "capture/footprint/bounds.h"
#include "capture/footprint/rules/inexact.h"
#include "capture/footprint/rules/rules.h"
#include "capture/image/module.h"
#include "capture/log/frame.h"
#include "capture/log/records.h"
#include "capture/lower/frameworks/tensors.h"
#include "capture/lower/memory/access.h"
#include "capture/lower/memory/variables.h"
#include "capture/lower/work/insides.h"
#include "capture/lower/work/kernel_source.h"
#include "capture/lower/work/observed.h"
#include "capture/lower/work/strays.h"
#include "common/cpp_name.h"
#include "common/mapped_file.h"

namespace racecheck::lower {
namespace {

constexpr size_t kMaxRank = std::size(log::TensorMap{}.extent);

std::string_view BytesOf(const uint8_t (&descriptor)[footprint::kTensorMapBytes]) {
  return {reinterpret_cast<const char*>(descriptor), sizeof descriptor};
}

// CUTLASS and Triton clear bit 21 of the second word after they encode a small tensor.
std::string KeyOfTensorMap(std::string_view descriptor) {
  constexpr size_t kClearedBit = 64 + 21;
  std::string key(descriptor);
  key[kClearedBit / 8] &= ~(1 << kClearedBit % 8);
  return key;
}

Access Convert(const footprint::Access& found, uint32_t device) {
  Access access = Span(static_cast<Mode>(found.mode), found.address(), found.region.run_bytes);
  for (const auto& [count, stride] : found.region.dimensions())
    access.dimensions.push_back({count, stride});
  access.approximate = !found.exact();
  if (access.mode != Mode::kAtomic) return access;
  access.atomic = {static_cast<capture::Operator>(found.atomic.op),
                   static_cast<capture::DataType>(found.atomic.type), found.atomic.returns,
                   found.atomic.addends};
  if (found.scope != footprint::AtomicScope::kSystem) access.atomic.device = device;
  return access;
}

bool SumsFloats(const capture::Atomic& atomic) {
  using Type = capture::DataType;
  return atomic.addends > 1 && atomic.type >= Type::kF16 && atomic.type <= Type::kF64;
}

// "64", or "8x4".
std::string InWords(const uint32_t (&extents)[3]) {
  const size_t used = extents[2] > 1 ? 3 : extents[1] > 1 ? 2 : 1;
  return absl::StrJoin(extents, extents + used, "x");
}

// The grid comes last: it alone follows the size of a batch in a kernel that treats all rows alike.
// checker/diff/flow/lineup.cc goes by the first words and by the last.
std::string ConfigOf(const log::Launch& launch) {
  std::string config = absl::StrCat("block size ", InWords(launch.block));
  if (launch.shared_bytes != 0) absl::StrAppend(&config, ", shared memory ", launch.shared_bytes);
  if (std::ranges::max(launch.cluster) > 1) {
    absl::StrAppend(&config, ", cluster ", InWords(launch.cluster));
  }
  absl::StrAppend(&config, ", grid ", InWords(launch.grid));
  return config;
}

// Names can run to thousands of characters, and it is their template arguments that differ.
std::string ShortNameOf(const CppName& name) {
  const auto hash = static_cast<uint32_t>(XXH3_64bits(name.instance.data(), name.instance.size()));
  return absl::StrCat(name.bare, "#", absl::Hex(hash, absl::kZeroPad8));
}

bool SetsFlag(const log::Touch& touch) {
  if (touch.mode == log::Touch::kWrite)
    return touch.flags & (log::Touch::kVolatile | log::Touch::kOrdered);
  return touch.mode == log::Touch::kAtomic &&
         touch.operation == static_cast<uint8_t>(footprint::Operator::kExchange);
}

}  // namespace

class Kernels::Impl : private footprint::Memory {
 public:
  Impl(TraceOut& out, Sites& sites, Remarks& remarks, lower::Memory& memory, FlagUses& flags,
       const Options& options)
      : out_(out),
        sites_(sites),
        remarks_(remarks),
        memory_(memory),
        options_(options),
        insides_(out, sites, remarks, memory.space, flags) {}

  void AddModule(const log::Record& record) {
    const auto part = record.As<log::Module>();
    Module& module = modules_[part.id];
    if (module.analyzed) module = {};  // The handle of one that was unloaded.
    module.architecture = part.arch;
    if (!part.in_file) return module.images.push_back(record.tail);
    const std::string path(record.tail);
    absl::StatusOr<MappedFile>& file = files_[path];
    if (!file.ok()) file = MappedFile::Open(path);
    if (file.ok() &&
        Range{0, file->bytes().size()}.Contains(Range::Sized(part.file_offset, part.size))) {
      return module.images.push_back(file->bytes().substr(part.file_offset, part.size));
    }
    remarks_.Gap(
        absl::StrCat("cannot read the device code in ",
                     file.ok() ? path + ": the file has changed" : file.status().message()));
  }

  void AddKernel(const log::Record& record) {
    const auto kernel = record.As<log::Kernel>();
    const CppName name(record.tail);
    kernels_[kernel.id] = {kernel.module, record.tail, name.instance, ShortNameOf(name)};
  }

  void AddVariable(const log::Record& record, uint32_t device) { variables_.Add(record, device); }

  void AddTensorMap(const log::Record& record) {
    const auto encoded = record.As<log::TensorMap>();
    const size_t rank = std::min<size_t>(encoded.rank, kMaxRank);
    std::optional<footprint::TensorMap> map = FindTensorMap(BytesOf(encoded.replaced));
    if (rank != 0) {
      map = {.element_bytes = encoded.stride_bytes[0],
             .sizes = {encoded.extent, encoded.extent + rank},
             .strides_bytes = {encoded.stride_bytes + 1, encoded.stride_bytes + rank}};
      if (encoded.box[0] != 0) map->box.assign(encoded.box, encoded.box + rank);
    }
    if (!map) return;
    map->address = encoded.address;
    tensor_maps_[KeyOfTensorMap(BytesOf(encoded.bytes))] = *std::move(map);
  }

  Run InSourceTerms(const Work& work, const Run& run) {
    const Kernel& kernel = kernels_[work.records.front().As<log::Launch>().kernel];
    Module& module = modules_[kernel.module];
    if (!module.source) module.source.emplace(module.images, module.architecture);
    return module.source->Translate(kernel.mangled, run);
  }

  Task Lower(const Work& work, uint32_t device, bool starts_early, const std::optional<Run>& run) {
    const log::Record& record = work.records.front();
    const auto launch = record.As<log::Launch>();
    const Kernel& kernel = kernels_[launch.kernel];
    module_ = kernel.module;
    device_ = record.header.device;
    const bool has_phases = run && insides_.NeedsPhases(*run);
    const PhasedFootprint found = FootprintOf(work, kernel, starts_early, has_phases, run);
    const bool waits = found.waits && !(launch.flags & log::Launch::kAnyOrder);

    Task task = {.is_kernel = true, .triggers_early = !waits || found.triggers_before_wait};
    // Users know a framework's own kernels by their op.
    const bool is_built_in = work.operation && work.operation->is_built_in;
    task.ops.push_back({sites_.Of(record, is_built_in ? std::string_view() : kernel.name)});
    const auto phases = has_phases ? insides_.AddPhases(*run, task) : std::vector<Insides::Phase>();
    Op& main = task.ops.front();
    main.effect.kind = Effect::Kind::kComputes;
    main.config = ConfigOf(launch);
    if (is_built_in) main.config = absl::StrCat("kernel ", kernel.short_name, ", ", main.config);
    if (starts_early) {
      const std::string name(sites_.NameOf(main.site));
      task.early = {waits ? sites_.Of(record, name + " (before its dependency wait)") : main.site};
      if (!waits && found.opaque.empty()) {
        sites_.Doubt(main.site, "the kernel starts early and has no dependency wait");
      }
    }
    const auto add = [&](const footprint::Access& access, bool is_placed, Op& op) {
      if (task.early && (access.before_wait || !waits)) {
        return AddAccess(access, is_placed, device, *task.early);
      }
      if (const std::optional<footprint::Mode> mode = access.EarlyMode(); mode && task.early) {
        footprint::Access hoisted = access;
        hoisted.mode = *mode;
        hoisted.doubt = found.hoisting;
        hoisted.atomic.addends = 0;
        AddAccess(hoisted, is_placed, device, *task.early);
      }
      AddAccess(access, is_placed, device, op);
    };
    size_t next = 0;
    for (size_t i = 0; i < found.phase_ends.size(); ++i) {
      // With no dependency wait, its accesses have no place among its flags.
      const bool is_in_doubt = phases[i].is_in_doubt || (task.early && !waits);
      for (; next < found.phase_ends[i]; ++next) {
        footprint::Access access = found.accesses[next];
        if (is_in_doubt) access.doubt = footprint::Doubt::kDeviceFlag;
        add(access, true, task.parts[phases[i].part]);
      }
    }
    for (; next < found.accesses.size(); ++next) add(found.accesses[next], true, main);
    for (const footprint::Access& access : found.unplaced) add(access, false, main);
    if (!found.opaque.empty()) {
      memory_.MakeOpaque(task.early ? *task.early : main);
      remarks_.Note(absl::StrCat("what `", WithoutBuildTags(kernel.name),
                                 "` touches is not all known: ", found.opaque));
    }
    if (launch.flags & log::Launch::kDeviceUpdatable) {
      remarks_.Gap("the device may change the graph node of {}, which no host call shows",
                   main.site);
    }
    if (found.collision) insides_.AddHazard(*found.collision, task);
    if (!run) return task;
    for (const log::Touch& touch : run->touches) {
      Access stored = AccessOf(touch);
      if (SetsFlag(touch)) task.flags.push_back(Normalize(stored));
    }
    insides_.AddHazards(*run, device, task);
    insides_.NoteUnfollowedPolls(*run, task);
    strays_.AddOps(*run, main.site, task);
    return task;
  }

 private:
  struct Module {
    std::vector<std::string_view> images;
    uint32_t architecture = 0;
    std::optional<footprint::ModuleId> analyzed;
    std::optional<image::Symbols> symbols;
    std::optional<KernelSource> source;
  };
  struct Kernel {
    uint64_t module = 0;
    std::string_view mangled;
    std::string name;
    std::string short_name;
  };

  static const image::Parameters* ParametersOf(const Kernel& kernel, Module& module) {
    if (!module.symbols) {
      module.symbols.emplace();
      if (const auto opened = image::Module::Open(module.images); opened.ok()) {
        auto symbols = opened->ReadSymbols(module.architecture);
        if (symbols.ok()) module.symbols = std::move(*symbols);
      }
    }
    const auto found = module.symbols->kernels.find(kernel.mangled);
    return found == module.symbols->kernels.end() ? nullptr : &found->second;
  }

  static bool SplitArguments(const log::Launch& launch, const Kernel& kernel, Module& module,
                             std::string_view tail, std::vector<std::string_view>& arguments) {
    if (launch.flags & log::Launch::kUnknownArguments) return false;
    if (!(launch.flags & log::Launch::kPacked)) {
      for (const uint32_t size : log::Take<uint32_t>(tail, launch.arguments)) {
        if (size > tail.size()) return false;
        arguments.push_back(tail.substr(0, size));
        tail.remove_prefix(size);
      }
      return true;
    }
    const image::Parameters* parameters = ParametersOf(kernel, module);
    if (parameters == nullptr) return false;
    for (const image::Parameter& parameter : *parameters) {
      if (uint64_t{parameter.offset} + parameter.size > tail.size()) return false;
      arguments.push_back(tail.substr(parameter.offset, parameter.size));
    }
    return true;
  }

  PhasedFootprint FootprintOf(const Work& work, const Kernel& kernel, bool starts_early,
                              bool has_phases, const std::optional<Run>& run) {
    const log::Record& record = work.records.front();
    const auto logged = record.As<log::Launch>();
    const bool continues_operation =
        std::exchange(last_operation_, logged.operation) == logged.operation;
    Module& module = modules_[kernel.module];
    if (!module.analyzed) module.analyzed = analyzer_.AddModule(module.images);
    footprint::Launch launch = {.module = *module.analyzed,
                                .kernel = kernel.mangled,
                                .grid = std::to_array(logged.grid),
                                .block = std::to_array(logged.block),
                                .architecture = module.architecture,
                                .dynamic_shared_bytes = logged.shared_bytes};
    using Source = footprint::InexactKernels::Source;
    const auto count = [&](const footprint::Footprint& found, Source source) {
      if (options_.inexact != nullptr) options_.inexact->Count(launch, *this, found, source);
    };
    if (!SplitArguments(logged, kernel, module, record.tail, launch.arguments)) {
      PhasedFootprint found = {{.opaque = "its arguments could not be told apart"}};
      count(found, Source::kInferred);
      return found;
    }
    const auto infer = [&] {
      footprint::Footprint found = analyzer_.Analyze(launch, *this);
      if (options_.rules != nullptr) options_.rules->Apply(launch, *this, found);
      if (!work.operation || !IsBoundedByArguments(found)) return found;
      NarrowToTensors(*work.operation, launch, run, memory_, found);
      // Tensors cannot tell the kernels of one op apart, so those are not held against each other.
      if (continues_operation) footprint::PlaceAroundWait({.waits = true}, found);
      return found;
    };
    if (options_.on_launch) options_.on_launch(launch, module.images, *this, infer());
    if (!run || !run->ran() || run->was_substituted()) {
      PhasedFootprint found = {infer()};
      count(found, Source::kInferred);
      const bool blocks_may_meet =
          (logged.flags & log::Launch::kCooperative) != 0 || std::ranges::max(logged.cluster) > 1;
      if (blocks_may_meet || (run && run->was_substituted())) return found;
      found.collision = collisions_.Find(record.header.site, launch, found, *this);
      return found;
    }
    if (options_.rules != nullptr) options_.rules->CountAsUsed(kernel.mangled);
    if (MayOverrunIntoNeighbour(*run, launch, *this, memory_.space)) {
      remarks_.Gap("{} may overrun a tensor: it goes on into the next one, which it was not given",
                   sites_.Of(record, kernel.name));
    }
    const Circumstances circumstances = {starts_early, analyzer_.RunsItsPtx(launch),
                                         options_.uninitialized, has_phases};
    PhasedFootprint found = ObservedFootprint(*run, circumstances, memory_.space, infer);
    if (circumstances.device_runs_this_ptx) footprint::BoundByArguments(launch, *this, found);
    count(found, Source::kObserved);
    return found;
  }

  void AddAccess(const footprint::Access& found, bool is_placed, uint32_t device, Op& op) {
    if (!found.exact()) sites_.Doubt(op.site, footprint::Describe(found.doubt));
    Access access = Convert(found, device);
    uint32_t& addends = access.atomic.addends;
    if (is_placed && addends != 0 && addends != UINT32_MAX &&
        !memory_.contents.IsZero(Normalize(access))) {
      ++addends;  // What was there before.
    }
    if (!is_placed) access.buffer = variables_.UnplacedBuffer({module_, found.variable}, device_);
    const auto append = [&](Access part) {
      if (is_placed) return memory_.Touch(op, std::move(part));
      if (Normalize(part).size() != 0) op.accesses.push_back(std::move(part));
    };
    if (access.mode == Mode::kAtomic && found.scope == footprint::AtomicScope::kBlock) {
      // To other launches it is a plain update. Its own sum still depends on the order.
      if (SumsFloats(access.atomic)) append(access);
      access.mode = Mode::kReadWrite;
      access.atomic = {};
    }
    append(std::move(access));
  }

  std::optional<footprint::Allocation> AllocationAt(uint64_t address) const override {
    const std::optional<Range> reach = memory_.space.Reach(address);
    if (!reach) return std::nullopt;
    return footprint::Allocation{reach->begin, reach->size()};
  }

  bool Read(uint64_t address, std::span<char> bytes) const override {
    return memory_.contents.Read(address, bytes);
  }

  std::optional<footprint::Allocation> Variable(std::string_view name) const override {
    const std::optional<Range> range = variables_.Find({module_, std::string(name)}, device_);
    if (!range) return std::nullopt;
    return footprint::Allocation{range->begin, range->size()};
  }

  bool IsConstant(std::string_view name) const override {
    return variables_.IsConstant({module_, std::string(name)});
  }

  std::vector<footprint::Allocation> PointedToFrom(
      const footprint::Allocation& holder) const override {
    std::vector<footprint::Allocation> targets;
    const Range range = Range::Sized(holder.address, holder.size);
    for (const uint64_t pointer : memory_.contents.PointersIn(range)) {
      if (memory_.space.At(pointer) != nullptr) targets.push_back(*AllocationAt(pointer));
    }
    return targets;
  }

  std::optional<footprint::TensorMap> FindTensorMap(std::string_view descriptor) const override {
    const auto found = tensor_maps_.find(KeyOfTensorMap(descriptor));
    return found == tensor_maps_.end() ? std::nullopt : std::optional(found->second);
  }

  TraceOut& out_;
  Sites& sites_;
  Remarks& remarks_;
  lower::Memory& memory_;
  const Options& options_;
  Insides insides_;
  std::map<std::string, absl::StatusOr<MappedFile>> files_;
  footprint::Analyzer analyzer_;
  footprint::Collisions collisions_{analyzer_};
  std::map<uint64_t, Module> modules_;
  std::map<uint64_t, Kernel> kernels_;
  Variables variables_{out_, memory_.space};
  Strays strays_{out_, sites_, remarks_, memory_.space};
  std::map<std::string, footprint::TensorMap, std::less<>> tensor_maps_;
  uint32_t last_operation_ = 0;
  // Of the launch being analysed.
  uint64_t module_ = 0;
  uint32_t device_ = 0;  // As its process numbers it.
};

Kernels::Kernels(TraceOut& out, Sites& sites, Remarks& remarks, Memory& memory, FlagUses& flags,
                 const Options& options)
    : impl_(std::make_unique<Impl>(out, sites, remarks, memory, flags, options)) {}

Kernels::~Kernels() = default;

void Kernels::AddModule(const log::Record& record) { impl_->AddModule(record); }
void Kernels::AddKernel(const log::Record& record) { impl_->AddKernel(record); }
void Kernels::AddTensorMap(const log::Record& record) { impl_->AddTensorMap(record); }

void Kernels::AddVariable(const log::Record& record, uint32_t device) {
  impl_->AddVariable(record, device);
}

Task Kernels::Lower(const Work& launch, uint32_t device, bool starts_early,
                    const std::optional<Run>& run) {
  if (!run || !KernelSource::NamesLines(*run))
    return impl_->Lower(launch, device, starts_early, run);
  return impl_->Lower(launch, device, starts_early, impl_->InSourceTerms(launch, *run));
}

}  // namespace racecheck::lower

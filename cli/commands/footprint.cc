#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <future>
#include <mutex>
#include <set>
#include <span>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "capture/footprint/analyzer.h"
#include "capture/footprint/example/example.h"
#include "capture/footprint/rules/kernel_pattern.h"
#include "capture/image/image.h"
#include "capture/image/module.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"
#include "cli/commands/commands.h"
#include "cli/footprint_view.h"
#include "cli/output.h"
#include "cli/rules.h"
#include "cli/status_line.h"
#include "common/mapped_file.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

using Images = std::vector<std::string_view>;

struct Request {
  std::optional<footprint::KernelPattern> kernels;
  footprint::Launch launch = {.grid = {2, 1, 1}, .block = {128, 1, 1}};
  std::vector<footprint::Setting> settings;
};

absl::Status ParseSides(const Arguments& arguments, const std::string& flag,
                        std::array<uint32_t, 3>& sides) {
  if (!arguments.Has(flag)) return absl::OkStatus();
  const std::vector<std::string> words = absl::StrSplit(arguments.Get(flag), absl::ByAnyChar(",x"));
  sides = {1, 1, 1};
  for (size_t i = 0; i < words.size(); ++i) {
    if (i == sides.size() || !absl::SimpleAtoi(words[i], &sides[i]) || sides[i] == 0 ||
        sides[i] > INT32_MAX) {
      return InvalidInput("--", flag, ": expected one to three positive numbers, as in 32,4");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Request> ParseRequest(const Arguments& arguments) {
  Request request;
  RETURN_IF_ERROR(ParseSides(arguments, "grid", request.launch.grid));
  RETURN_IF_ERROR(ParseSides(arguments, "block", request.launch.block));
  if (arguments.Has("architecture") &&
      !absl::SimpleAtoi(absl::StripPrefix(arguments.Get("architecture"), "sm_"),
                        &request.launch.architecture)) {
    return InvalidInput("--architecture: expected a compute capability, as in 90 or sm_90");
  }
  if (arguments.Has("kernel")) {
    const auto pattern = footprint::KernelPattern::Parse(arguments.Get("kernel"));
    RETURN_IF_ERROR(FailureAt("--kernel", pattern.status()));
    request.kernels = *pattern;
  }
  for (const std::string& text : arguments.GetAll("set")) {
    const auto setting = footprint::Setting::Parse(text);
    RETURN_IF_ERROR(FailureAt("--set", setting.status()));
    request.settings.push_back(*setting);
  }
  return request;
}

// Apart from any that a cubin carries.
bool HasPtx(const Images& images) {
  const Result<image::Module> module = image::Module::Open(images);
  return module.ok() && std::ranges::count(module->entries(), image::Entry::Format::kPtx,
                                           &image::Entry::format) != 0;
}

enum class Precision : uint8_t { kExact, kApproximate, kOpaque };

Precision PrecisionOf(const footprint::Footprint& found, bool has_ptx) {
  if (!found.opaque.empty()) return Precision::kOpaque;
  const bool is_exact = (has_ptx || !found.accesses.empty()) &&
                        std::ranges::all_of(found.accesses, &footprint::Access::exact) &&
                        std::ranges::all_of(found.unplaced, &footprint::Access::exact);
  return is_exact ? Precision::kExact : Precision::kApproximate;
}

struct Kernel {
  std::string mangled;
  bool module_has_ptx = false;
  std::string text;  // Empty if it was not asked for.
  Precision precision = Precision::kExact;
  absl::Status fault;  // In place of the text.
};

// Analyses modules on several threads, and hands their kernels over in order as they are done.
class Analysts {
 public:
  Analysts(std::span<const Images> modules, const Request& request, footprint::Rules& rules)
      : modules_(modules), request_(request), rules_(rules), results_(modules.size()) {
    // Each may take a few hundred MiB.
    constexpr unsigned kMostThreads = 8;
    const unsigned threads = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
    while (threads_.size() < std::min<size_t>(threads, modules.size())) {
      threads_.push_back(std::async(std::launch::async, [this] { Work(); }));
    }
  }
  ~Analysts() { is_abandoned_ = true; }

  // The kernels of the module that have been done since the last call, after a short wait if there
  // are none. Sets `end` once there will be no more.
  std::vector<Kernel> Take(size_t module, std::optional<absl::Status>& end) {
    constexpr std::chrono::milliseconds kWait(200);
    std::unique_lock lock(mutex_);
    Results& results = results_[module];
    module_done_.wait_for(lock, kWait, [&] { return results.end || failure_; });
    if (failure_) std::rethrow_exception(failure_);
    end = results.end;
    return std::exchange(results.kernels, {});
  }

 private:
  struct Results {
    std::vector<Kernel> kernels;
    std::optional<absl::Status> end;
  };

  void Work() {
    try {
      for (size_t i = next_module_++; i < modules_.size() && !is_abandoned_; i = next_module_++) {
        const absl::Status status = Analyze(modules_[i], results_[i]);
        const std::lock_guard lock(mutex_);
        results_[i].end = status;
        module_done_.notify_one();
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
  }

  absl::Status Analyze(const Images& images, Results& results) {
    const Result<image::Module> module = image::Module::Open(images);
    if (!module.ok()) return InvalidInput(module.error().message);
    const auto symbols = module->ReadSymbols(request_.launch.architecture);
    if (!symbols.ok()) return InvalidInput(symbols.error().message);
    const std::vector<image::Entry> entries = module->BestPtx(request_.launch.architecture);

    footprint::Analyzer analyzer;
    footprint::Launch launch = request_.launch;
    launch.module = analyzer.AddModule(images);
    if (launch.architecture == image::kAnyArchitecture && !entries.empty()) {
      launch.architecture = std::ranges::max(entries, {}, &image::Entry::architecture).architecture;
    }
    const bool has_ptx = HasPtx(images);
    for (const auto& [mangled, parameters] : symbols->kernels) {
      if (is_abandoned_) break;
      const CppName name(mangled);
      if (request_.kernels && !request_.kernels->Matches(name)) {
        const std::lock_guard lock(mutex_);
        results.kernels.push_back({mangled, has_ptx});
        continue;
      }
      launch.kernel = mangled;
      const std::optional<ptx::Function> function = analyzer.PtxOf(launch);
      footprint::Example example(
          footprint::GuessMembers(name.signature, parameters, function ? &*function : nullptr),
          *symbols);
      absl::Status fault;
      for (const footprint::Setting& setting : request_.settings) {
        fault.Update(FailureAt("--set, for " + name.instance, example.Set(setting)));
      }
      if (!fault.ok()) {
        const std::lock_guard lock(mutex_);
        results.kernels.push_back({.mangled = mangled, .module_has_ptx = has_ptx, .fault = fault});
        continue;
      }
      launch.arguments = example.arguments();
      footprint::Footprint found = analyzer.Analyze(launch, example);
      const std::lock_guard lock(mutex_);
      rules_.Apply(launch, example, found);
      results.kernels.push_back(
          {mangled, has_ptx,
           absl::StrCat(report::Printable(name.signature), "\n", DescribeFootprint(example, found)),
           PrecisionOf(found, function.has_value())});
    }
    return absl::OkStatus();
  }

  const std::span<const Images> modules_;
  const Request& request_;
  std::atomic<size_t> next_module_ = 0;
  std::atomic<bool> is_abandoned_ = false;
  std::mutex mutex_;  // For the next four.
  std::condition_variable module_done_;
  footprint::Rules& rules_;
  std::vector<Results> results_;
  std::exception_ptr failure_;
  std::vector<std::future<void>> threads_;  // Last, so that they end first.
};

class Listing {
 public:
  explicit Listing(Output& output) : output_(output) {}

  // Returns the first fault, though one bad module does not hide the kernels of the others.
  absl::Status Write(std::span<const Images> modules, Analysts analysts) {
    StatusLine status;
    for (size_t module = 0; module < modules.size() && is_read_;) {
      std::optional<absl::Status> end;
      const std::vector<Kernel> kernels = analysts.Take(module, end);
      if (!kernels.empty() && output_.is_terminal()) status.Wipe();
      for (const Kernel& kernel : kernels) Add(kernel);
      output_.Flush();
      if (status.IsDue()) {
        status.Show(absl::StrCat("racecheck: listed ", Count(listed(), "kernel"), ", in module ",
                                 module + 1, " of ", modules.size()));
      }
      if (!end) continue;
      fault_.Update(*end);
      ++module;
    }
    return fault_;
  }

  uint64_t listed() const { return counts_[0] + counts_[1] + counts_[2]; }
  uint64_t seen() const { return seen_.size(); }

  std::string Summary(const footprint::Launch& launch) const {
    const auto [exact, approximate, opaque] = counts_;
    return absl::StrCat("\n", Count(listed(), "kernel"), " with grid ",
                        absl::StrJoin(launch.grid, ","), " and block ",
                        absl::StrJoin(launch.block, ","), ": ", WithCommas(exact), " exact, ",
                        WithCommas(approximate), " approximate, ", WithCommas(opaque), " opaque\n");
  }

 private:
  void Add(const Kernel& kernel) {
    // The linked image of relocatable code repeats the kernels of its units, without their PTX.
    if (!seen_.insert(kernel.mangled).second && !kernel.module_has_ptx) return;
    fault_.Update(kernel.fault);
    if (kernel.text.empty()) return;
    ++counts_[static_cast<size_t>(kernel.precision)];
    is_read_ = output_.Write(kernel.text);
  }

  Output& output_;
  std::set<std::string> seen_;
  bool is_read_ = true;
  absl::Status fault_;
  std::array<uint64_t, 3> counts_{};  // By precision.
};

absl::StatusOr<int> Footprint(const Arguments& arguments) {
  if (arguments.operands.size() != 1) {
    return InvalidInput("name one program, library or file of device code");
  }
  const std::string& path = arguments.operands[0];
  ASSIGN_OR_RETURN(Request request, ParseRequest(arguments));
  ASSIGN_OR_RETURN(footprint::Rules rules, LoadRules(arguments));
  ASSIGN_OR_RETURN(const auto output, Output::Open(arguments));
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  auto modules = image::ModulesInFile(file.bytes());
  if (!modules.ok()) return InvalidInput(path, ": ", modules.error().message);
  std::ranges::stable_partition(*modules, HasPtx);

  Listing listing(*output);
  const absl::Status fault =
      FailureAt(path, listing.Write(*modules, Analysts(*modules, request, rules)));
  if (listing.listed() == 0) {
    RETURN_IF_ERROR(fault);
    if (listing.seen() == 0)
      return InvalidInput(path, ": it has no kernels; are they in one of its libraries?");
    return InvalidInput(path, ": --kernel matches the whole name of none of its ",
                        WithCommas(listing.seen()), " kernels; any text is `.*`");
  }
  output->Write(listing.Summary(request.launch));
  RETURN_IF_ERROR(output->Commit());
  RETURN_IF_ERROR(fault);
  if (!arguments.Has("kernel")) WarnOfUnused(rules);
  return kExitClean;
}

}  // namespace

Command FootprintCommand() {
  return {
      .name = "footprint",
      .operands = "BINARY",
      .summary = "List what each kernel in a program touches, and why that is not exact.",
      .details =
          "BINARY is a program, library, object file, fatbin, cubin, PTX or HIP bundle. Nothing\n"
          "is run: each kernel is analysed for one made-up launch, in which every pointer has an\n"
          "allocation of its own. Sizes and offsets are in bytes.\n",
      .flags =
          {{.name = "kernel", .value = "REGEX", .help = "List only the kernels of this name."},
           {.name = "grid", .value = "X,Y,Z", .help = "Launch this many blocks; by default 2."},
           {.name = "block", .value = "X,Y,Z", .help = "Of this many threads; by default 128."},
           {.name = "set",
            .value = "ARG=VALUE",
            .help = "Give an argument a number, `null` or `pointer`, as in arg3=100."},
           {.name = "architecture",
            .value = "SM",
            .help = "Use the PTX for this device, as in 90; by default the newest."},
           RulesFlag(),
           OutputFlag()},
      .examples = {{"racecheck footprint libengine.so", "list every kernel"},
                   {"racecheck footprint app --kernel=scatter --set=arg3=100 --rules=app.rules",
                    "try a rule"}},
      .run = Footprint,
  };
}

}  // namespace racecheck::cli

#include <algorithm>
#include <set>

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

class Listing {
 public:
  Listing(Request request, footprint::Rules& rules, Output& output)
      : request_(std::move(request)), rules_(rules), output_(output) {}

  absl::Status AddModule(const Images& images) {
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
      // The linked image of relocatable code repeats the kernels of its units, without their PTX.
      if (!seen_.insert(mangled).second && !has_ptx) continue;
      const CppName name(mangled);
      if (request_.kernels && !request_.kernels->Matches(name)) continue;
      launch.kernel = mangled;
      const std::optional<ptx::Function> function = analyzer.PtxOf(launch);
      footprint::Example example(
          footprint::GuessMembers(name.signature, parameters, function ? &*function : nullptr),
          *symbols);
      for (const footprint::Setting& setting : request_.settings) {
        RETURN_IF_ERROR(FailureAt("--set, for " + name.instance, example.Set(setting)));
      }
      launch.arguments = example.arguments();
      footprint::Footprint found = analyzer.Analyze(launch, example);
      rules_.Apply(launch, example, found);
      Count(found, function.has_value());
      is_read_ = output_.Write(
          absl::StrCat(report::Printable(name.signature), "\n", DescribeFootprint(example, found)));
      if (!is_read_) break;
    }
    return absl::OkStatus();
  }

  bool is_read() const { return is_read_; }
  uint64_t listed() const { return exact_ + approximate_ + opaque_; }
  uint64_t seen() const { return seen_.size(); }

  std::string Summary() const {
    return absl::StrCat("\n", WithCommas(listed()), listed() == 1 ? " kernel" : " kernels",
                        " with grid ", absl::StrJoin(request_.launch.grid, ","), " and block ",
                        absl::StrJoin(request_.launch.block, ","), ": ", WithCommas(exact_),
                        " exact, ", WithCommas(approximate_), " approximate, ", WithCommas(opaque_),
                        " opaque\n");
  }

 private:
  void Count(const footprint::Footprint& found, bool has_ptx) {
    if (!found.opaque.empty()) {
      ++opaque_;
    } else if ((has_ptx || !found.accesses.empty()) &&
               std::ranges::all_of(found.accesses, &footprint::Access::exact) &&
               std::ranges::all_of(found.unplaced, &footprint::Access::exact)) {
      ++exact_;
    } else {
      ++approximate_;
    }
  }

  const Request request_;
  footprint::Rules& rules_;
  Output& output_;
  std::set<std::string> seen_;
  bool is_read_ = true;
  uint64_t exact_ = 0;
  uint64_t approximate_ = 0;
  uint64_t opaque_ = 0;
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

  // One bad module does not hide the kernels of the others.
  Listing listing(std::move(request), rules, *output);
  absl::Status fault;
  for (const Images& images : *modules) {
    if (listing.is_read()) fault.Update(FailureAt(path, listing.AddModule(images)));
  }
  if (listing.listed() == 0) {
    RETURN_IF_ERROR(fault);
    if (listing.seen() == 0)
      return InvalidInput(path, ": it has no kernels; are they in one of its libraries?");
    return InvalidInput(path, ": --kernel matches the whole name of none of its ",
                        WithCommas(listing.seen()), " kernels; any text is `.*`");
  }
  output->Write(listing.Summary());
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

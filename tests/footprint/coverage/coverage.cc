// Usage: coverage RAW_LOG...
// Measures the analysis on a recorded run: which launches are opaque, how close the accesses are to
// what the reference interpreter touches, and the time taken. It fails if a footprint is unsound.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <deque>
#include <fstream>
#include <map>
#include <sstream>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "capture/footprint/analyzer.h"
#include "capture/image/module.h"
#include "capture/lower/lower.h"
#include "common/cpp_name.h"
#include "tests/footprint/coverage/precision.h"

namespace racecheck::footprint {
namespace {

double CpuSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

// Launches that differ only in where their pointers point are interpreted once.
std::string KeyOf(const Launch& launch, const Memory& memory) {
  std::string key =
      absl::StrFormat("%s %s %s ", std::string(launch.kernel), absl::StrJoin(launch.grid, ","),
                      absl::StrJoin(launch.block, ","));
  for (const std::string_view argument : launch.arguments) {
    std::string bytes(argument);
    for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, &bytes[at], sizeof word);
      if (memory.AllocationAt(word)) bytes.replace(at, sizeof word, "(point.)");
    }
    key += bytes;
  }
  return key;
}

class Survey {
 public:
  void Add(Launch launch, std::span<const std::string_view> images, const Memory& memory) {
    const Code& code = CodeOf(images, launch.architecture);
    launch.module = code.id;
    const double start = CpuSeconds();
    const Footprint footprint = analyzer_.Analyze(launch, memory);
    analysis_seconds_ += CpuSeconds() - start;

    const CppName name(launch.kernel);
    Row& row = rows_[name.bare];
    ++row.launches;
    if (!footprint.opaque.empty()) {
      ++opaque_[name.bare + ": " + footprint.opaque];
      return;
    }
    const auto [known, is_new] = judged_.try_emplace(KeyOf(launch, memory));
    if (is_new) {
      known->second = MeasurePrecision(code.units, launch, memory, footprint);
      const std::string& remarks = known->second.remarks;
      if (!remarks.empty()) {
        absl::FPrintF(stderr, "%s<<<(%s), (%s)>>>\n%s", name.instance,
                      absl::StrJoin(launch.grid, ","), absl::StrJoin(launch.block, ","), remarks);
      }
    }
    row.precision += known->second;
  }

  int Print() const {
    absl::PrintF("%-28s %8s %8s %6s %10s %8s %10s\n", "kernel", "launches", "accesses", "exact",
                 "within 2x", "pointers", "within 2x");
    Row all;
    for (const auto& [name, row] : rows_) {
      PrintRow(name, row);
      all.launches += row.launches;
      all.precision += row.precision;
    }
    PrintRow("all", all);
    for (const auto& [what, launches] : opaque_) absl::PrintF("%d opaque: %s\n", launches, what);
    absl::PrintF(
        "%d distinct launches were interpreted; %d launches could not be, %d are unsound\n",
        judged_.size(), all.precision.unjudged, all.precision.unsound);
    absl::PrintF("analysis took %.2f s of CPU; decompressing its %d MB of PTX takes %.3f s\n",
                 analysis_seconds_, ptx_bytes_ / 1'000'000, decompression_seconds_);
    return all.precision.unsound == 0 ? 0 : 1;
  }

 private:
  struct Code {
    ModuleId id = 0;
    std::deque<std::string> texts;
    std::vector<ptx::Module> units;
  };
  struct Row {
    uint64_t launches = 0;
    Precision precision;
  };

  static void PrintRow(const std::string& name, const Row& row) {
    auto share = [](uint64_t part, uint64_t whole) {
      return whole == 0 ? "-" : absl::StrFormat("%d%%", 100 * part / whole);
    };
    const Precision& p = row.precision;
    absl::PrintF("%-28s %8d %8d %6s %10s %8d %10s\n", name, row.launches, p.accesses,
                 share(p.exact_accesses, p.accesses), share(p.close_accesses, p.accesses),
                 p.pointers, share(p.close_pointers, p.pointers));
  }

  const Code& CodeOf(std::span<const std::string_view> images, uint32_t architecture) {
    const auto [known, is_new] = modules_.try_emplace(images.empty() ? nullptr : images[0].data());
    Code& code = known->second;
    if (!is_new) return code;
    code.id = analyzer_.AddModule({images.begin(), images.end()});
    const Result<image::Module> module = image::Module::Open(images);
    if (!module.ok()) return code;
    for (const image::Entry& entry : module->BestPtx(architecture)) {
      const double start = CpuSeconds();
      Result<std::string> text = image::Contents(entry);
      decompression_seconds_ += CpuSeconds() - start;
      if (!text.ok()) continue;
      ptx_bytes_ += text->size();
      auto unit = ptx::Module::Index(code.texts.emplace_back(std::move(*text)));
      if (unit.ok()) code.units.push_back(std::move(*unit));
    }
    return code;
  }

  Analyzer analyzer_;  // Not the lowering's, so that it can be timed alone.
  std::map<const char*, Code> modules_;
  std::map<std::string, Precision> judged_;
  std::map<std::string, Row> rows_;
  std::map<std::string, uint64_t> opaque_;
  uint64_t ptx_bytes_ = 0;
  double analysis_seconds_ = 0;
  double decompression_seconds_ = 0;
};

int Main(std::span<char*> paths) {
  std::deque<std::string> contents;
  std::vector<lower::RawLog> logs;
  for (const char* path : paths) {
    std::ostringstream bytes;
    if (!(bytes << std::ifstream(path).rdbuf())) break;
    logs.push_back({path, contents.emplace_back(std::move(bytes).str())});
  }
  if (logs.empty() || logs.size() != paths.size()) {
    absl::FPrintF(stderr, "usage: coverage RAW_LOG..., each of which can be read\n");
    return 2;
  }
  Survey survey;
  lower::Options options{.symbolize = false};
  options.on_launch = [&](const Launch& launch, std::span<const std::string_view> images,
                          const Memory& memory,
                          const Footprint&) { survey.Add(launch, images, memory); };
  const auto lowered = lower::Lower(logs, options, [](uint32_t) -> trace::Sink {
    return [](std::string_view) { return std::error_code(); };
  });
  if (lowered.ok()) return survey.Print();
  absl::FPrintF(stderr, "%s\n", lowered.message());
  return 2;
}

}  // namespace
}  // namespace racecheck::footprint

int main(int argc, char** argv) { return racecheck::footprint::Main({argv + 1, argv + argc}); }

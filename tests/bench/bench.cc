// Generates each workload, times the whole `racecheck` process on it beside its baseline, and
// prints the ratio. Times are by the clock, and the best of a few runs.
//
//   tools/bazelw run //tests/bench -- [FLAG]... [ROW]...
//
// docs/performance.md has the flags and the rows.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/bench/caches.h"
#include "tests/bench/long_runs.h"
#include "tests/bench/measure.h"
#include "tests/bench/workloads.h"

namespace racecheck::bench {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChecker = "cli/racecheck";
constexpr uint32_t kRanks = 256;

// Writes about that many ops into a folder.
using Workload = std::function<void(uint64_t ops, const fs::path& folder)>;
using Write = std::function<void(TraceBuilder&, uint64_t ops, uint32_t process)>;

void WriteTo(int descriptor, TraceBuilder::Header header, const Write& write, uint64_t ops) {
  TraceBuilder trace(trace::DescriptorSink(descriptor), header);
  write(trace, ops, header.process);
  if (!trace.Finish()) Die("cannot write a trace");
}

Workload Synthetic(const Write& write, bool rooted = true, uint32_t processes = 1) {
  return [=](uint64_t ops, const fs::path& folder) {
    for (uint32_t process = 0; process < processes; ++process) {
      const fs::path path = folder / (std::to_string(process) + ".trace");
      const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
      WriteTo(file, {process, processes, rooted}, write, ops / processes);
      close(file);
    }
  };
}

Write Streams(bool racy = false, uint64_t buffer_bytes = 4096) {
  return [=](auto& trace, uint64_t ops, uint32_t) { WriteStreams(trace, ops, racy, buffer_bytes); };
}

Workload TiledGraph(uint64_t rows = 16) {
  return Synthetic(
      [=](auto& trace, uint64_t ops, uint32_t) { WriteTiledGraph(trace, ops, ops / 10, rows); },
      /*rooted=*/false);
}

Workload Ranks() {
  return Synthetic(
      [](auto& trace, uint64_t ops, uint32_t rank) { WriteRank(trace, ops, rank, kRanks); },
      /*rooted=*/true, kRanks);
}

// The engine on 2 stages of 2 ranks. It launches a decoding step as graphs, whose ops are counted.
// A prompt's tokens, taken one at a time, have each op in the file and use the allocator.
enum class Phase : bool { kPrompt, kDecoding };

std::vector<std::string> RuntimeCommand(Phase phase, uint64_t ops, const std::string& trace) {
  const uint64_t ops_per_token = phase == Phase::kPrompt ? 4420 : 2360;
  const uint64_t tokens = 1 + ops / ops_per_token;
  std::vector<std::string> command = {"runtime/racecheck-infer", "--devices=2",
                                      "--tensor-parallel=2", "--trace=" + trace};
  if (phase == Phase::kPrompt) {
    command.insert(command.end(),
                   {"--prefill-chunk=1", "--tokens=1", "--prompt=" + std::string(tokens, 'a')});
  } else {
    command.push_back("--tokens=" + std::to_string(tokens));
  }
  return command;
}

Workload Runtime(Phase phase) {
  return [=](uint64_t ops, const fs::path& folder) {
    Run(RuntimeCommand(phase, ops, folder / "0.trace"));
    if (phase == Phase::kDecoding) RelabelAsVersion1(folder / "0.trace");
  };
}

struct Timing {
  Usage check;
  double parse_seconds = 0;
  Usage released{.seconds = 1e9};
};

// The most that a figure should be, or with `is_least` the least.
struct Aim {
  double figure = 0;
  bool is_least = false;
};
constexpr Aim kForTenTimesTheSize = {13};
constexpr Aim kAsFastAsReleased = {4, /*is_least=*/true};

struct Bench {
  uint64_t ops = 10'000'000;
  int runs = 3;
  std::string python = "python3";
  std::string released;  // The `racecheck` to compare with, if any.
  std::string library;   // For `footprint`.
  fs::path root;
  bool keeps = false;

  Timing Time(const std::string& name, const Workload& workload, uint64_t size, int exit_code = 0,
              bool with_released = false) const {
    const fs::path folder = root / (name + "-" + std::to_string(size));
    if (fs::create_directories(folder)) workload(size, folder);
    Timing best{{.seconds = 1e9}, 1e9};
    for (int run = 0; run < runs; ++run) {
      best.parse_seconds = std::min(best.parse_seconds, ParseSeconds(folder));
      const Usage usage = Run({kChecker, folder}, exit_code);
      if (usage.seconds < best.check.seconds) best.check = usage;
      if (!with_released) continue;
      const Usage earlier = Run({released, folder}, exit_code);
      if (earlier.seconds < best.released.seconds) best.released = earlier;
    }
    if (!keeps) fs::remove_all(root);
    return best;
  }

  static void Print(const std::string& row, double figure, const char* unit, const Usage& usage,
                    std::optional<Aim> aim) {
    std::printf("%-14s %7.2f %-36s %6.2f s %6.2f s CPU %5.0f MiB", row.c_str(), figure, unit,
                usage.seconds, usage.cpu_seconds, usage.mebibytes);
    if (aim) {
      const bool is_met = aim->is_least ? figure >= aim->figure : figure <= aim->figure;
      std::printf("   aim %-4g %s", aim->figure, is_met ? "met" : "MISSED");
    }
    std::printf("\n");
    std::fflush(stdout);
  }

  void BesideATenth(const std::string& row, const Workload& workload, uint64_t size,
                    const Usage& whole, int exit_code = 0) const {
    const Usage tenth = Time(row, workload, size / 10, exit_code).check;
    Print("", whole.seconds / tenth.seconds, "x a tenth of the ops, which take", tenth,
          kForTenTimesTheSize);
  }

  void BesideParsing(const std::string& row, const Workload& workload, uint64_t size, Aim aim,
                     std::optional<Aim> mebibytes = {}) const {
    const Timing timing = Time(row, workload, size);
    Print(row, timing.check.seconds / timing.parse_seconds, "x parse time", timing.check, aim);
    if (mebibytes) Print("", timing.check.mebibytes, "MiB", timing.check, mebibytes);
    BesideATenth(row, workload, size, timing.check);
  }

  void BesideReleased(const Usage& earlier, const Usage& usage) const {
    if (released.empty()) {
      std::printf("%-14s not compared: there is no --released\n", "");
      return;
    }
    Print("", earlier.seconds / usage.seconds, "x as fast as --released, which takes", earlier,
          kAsFastAsReleased);
  }

  void Decoding() const {
    const Workload workload = Runtime(Phase::kDecoding);
    const Timing timing = Time("runtime", workload, ops, 0, /*with_released=*/!released.empty());
    Print("runtime", timing.check.seconds / timing.parse_seconds, "x parse time", timing.check, {});
    BesideReleased(timing.released, timing.check);
    BesideATenth("runtime", workload, ops, timing.check);
  }

  Usage Best(const std::vector<std::string>& command, int exit_code) const {
    Usage best{.seconds = 1e9};
    for (int run = 0; run < runs; ++run) {
      Usage usage = Run(command, exit_code);
      if (usage.seconds < best.seconds) best = std::move(usage);
    }
    return best;
  }

  // The runs are the same for the first tenth, and every op differs after that.
  void Diff() const {
    fs::create_directories(root);
    const std::string a = root / "a.trace";
    const std::string b = root / "b.trace";
    if (!WriteLongRun(a, ops, ops) || !WriteLongRun(b, ops, ops / 10)) Die("cannot write a trace");
    for (const std::string& run : {a, b}) RelabelAsVersion1(run);
    const Usage usage = Best({kChecker, "diff", a, b}, 1);
    Print("diff", usage.seconds * 1e6 / static_cast<double>(ops), "us for each pair of ops", usage,
          {});
    // Once is enough, as it takes the best part of a minute.
    BesideReleased(released.empty() ? Usage() : Run({released, "diff", a, b}, 1), usage);
    if (!keeps) fs::remove_all(root);
  }

  // Traces on which a simpler checker is quadratic, with their explanations and fixes.
  void Shapes() const {
    struct Shape {
      const char* name;
      int exit_code;
      std::function<void(TraceBuilder&, uint64_t size)> write;
    };
    const std::vector<Shape> shapes = {
        {"pairs", 1, [](auto& t, uint64_t n) { ManySites(t, n, false); }},
        {"workspace", 1, [](auto& t, uint64_t n) { ManySites(t, n, true); }},
        {"growing-racy", 1, [](auto& t, uint64_t n) { RacingAppends(t, n, 1); }},
        {"heads-racy", 1, [](auto& t, uint64_t n) { RacingAppends(t, n, 8); }},
        {"stale", 1, [](auto& t, uint64_t n) { StaleSlot(t, n, true); }},
        {"reuse-racy", 1, [](auto& t, uint64_t n) { RacingReuse(t, n, n); }},
        {"pitch", 0, TwoPitches},
    };
    const uint64_t size = ops / 1000;
    for (const Shape& shape : shapes) {
      const Workload workload = Synthetic(
          [&](auto& trace, uint64_t n, uint32_t) { shape.write(trace, n); }, /*rooted=*/false);
      const Usage tenth = Time(shape.name, workload, size / 10, shape.exit_code).check;
      const Usage whole = Time(shape.name, workload, size, shape.exit_code).check;
      Print(shape.name, whole.seconds / tenth.seconds, "x a tenth of the size", whole,
            kForTenTimesTheSize);
    }
  }

  void LongRecord() const {
    constexpr int kMegabytes = 300;
    fs::create_directories(root);
    const fs::path path = root / "long.txtpb";
    std::ofstream file(path);
    file << "op { name: \"";
    const std::string megabyte(1'000'000, 'a');
    for (int i = 0; i < kMegabytes; ++i) file << megabyte;
    file.close();
    const Usage usage = Best({kChecker, path}, 2);
    if (usage.output.find("past the limit") == std::string::npos) Die(usage.output);
    Print("long-record", usage.seconds, "s to refuse 300 MB of text", usage, Aim{1});
    if (!keeps) fs::remove_all(root);
  }

  void Footprint() const {
    if (library.empty()) {
      std::printf("%-14s not run: there is no --library\n", "footprint");
      return;
    }
    const Usage usage = Run({kChecker, "footprint", library});
    Print("footprint", usage.seconds, "s to list the kernels of --library", usage, Aim{60});
  }

  void Racy() const {
    const uint64_t size = ops * 2 / 5;  // Four ops make one race.
    const Workload racy = Synthetic(Streams(/*racy=*/true));
    const Usage clean = Time("streams", Synthetic(Streams()), size).check;
    const Usage usage = Time("racy", racy, size, 1).check;
    if (usage.output.find("fix: ") == std::string::npos) Die("the race got no fix");
    Print("racy", usage.seconds / clean.seconds, "x a clean trace of as many ops", usage, Aim{3});
    BesideATenth("racy", racy, size, usage, 1);
  }

  void Sizes() const {
    const auto compare = [&](const char* row, const Workload& small, const Workload& large,
                             uint64_t size, const char* baseline) {
      const Usage base = Time(row + std::string("-small"), small, size).check;
      const Usage usage = Time(row + std::string("-large"), large, size).check;
      Print(row, usage.seconds / base.seconds, baseline, usage, Aim{1.2});
    };
    compare("1-GiB", Synthetic(Streams()), Synthetic(Streams(false, 1 << 30)), ops,
            "x buffers of 4 KiB");
    compare("16384-rows", TiledGraph(), TiledGraph(16'384), ops / 10, "x tiles of 16 rows");
  }

  using Feed = std::function<void(int pipe, uint64_t ops)>;

  void FromAPipe(const char* row, const Feed& feed) const {
    const auto check = [&](uint64_t size) {
      return Run({kChecker, "-"}, 0, [&](int pipe) { feed(pipe, size); });
    };
    const Usage tenth = check(ops);
    const Usage whole = check(10 * ops);
    Print(row, whole.mebibytes / tenth.mebibytes, "x the memory of a tenth of the ops", whole, {});
  }

  void Pipe() const {
    FromAPipe("pipe",
              [](int pipe, uint64_t size) { WriteTo(pipe, {.rooted = true}, Streams(), size); });
  }

  void RuntimePipe() const {
    FromAPipe("runtime-pipe", [](int pipe, uint64_t size) {
      const std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(pipe);
      Run(RuntimeCommand(Phase::kPrompt, size, path));
    });
  }

  void Peers() const {
    const Usage usage = Time("streams", Synthetic(Streams()), ops).check;
    const double launches_per_second = static_cast<double>(ops) / 3 / usage.seconds;
    const auto compare = [&](const char* peer, const std::vector<std::string>& command) {
      const double theirs = std::stod(Run(command).output);
      if (theirs == 0) {
        std::printf("%-14s not run: --python does not have it\n", peer);
        return;
      }
      std::printf("%-14s %7.1f x its %.0f launches a second\n", peer, launches_per_second / theirs,
                  theirs);
    };
    compare("TSan fibres", {"tests/bench/tsan_fibers"});
    compare("PyTorch", {python, "tests/bench/torch_sanitizer.py"});
  }
};

int Main(const std::vector<std::string>& words) {
  Bench bench{.root = fs::temp_directory_path() / ("racecheck-bench-" + std::to_string(getpid()))};
  using Row = std::pair<std::string, std::function<void()>>;
  std::vector<Row> rows = {
      {"streams", [&] { bench.BesideParsing("streams", Synthetic(Streams()), bench.ops, {1}); }},
      {"prompt", [&] { bench.BesideParsing("prompt", Runtime(Phase::kPrompt), bench.ops, {2}); }},
      {"runtime", [&] { bench.Decoding(); }},
      {"tiled-graph",
       [&] { bench.BesideParsing("tiled-graph", TiledGraph(), bench.ops / 10, {6}, Aim{500}); }},
      {"ranks", [&] { bench.BesideParsing("ranks", Ranks(), bench.ops, {5}); }},
      {"racy", [&] { bench.Racy(); }},
      {"sizes", [&] { bench.Sizes(); }},
      {"shapes", [&] { bench.Shapes(); }},
      {"diff", [&] { bench.Diff(); }},
      {"long-record", [&] { bench.LongRecord(); }},
      {"footprint", [&] { bench.Footprint(); }},
      {"peers", [&] { bench.Peers(); }},
      {"recorder",
       [] { std::printf("%s", Run({"capture/recorder/recorder_bench"}).output.c_str()); }},
  };
  std::vector<Row> chosen;
  const std::vector<Row> usual = rows;
  // These take minutes, so they run only if they are named.
  rows.emplace_back("pipe", [&] { bench.Pipe(); });
  rows.emplace_back("runtime-pipe", [&] { bench.RuntimePipe(); });
  for (const std::string& word : words) {
    const std::string value = word.substr(word.find('=') + 1);
    if (const auto named = std::ranges::find(rows, word, &Row::first); named != rows.end()) {
      chosen.push_back(*named);
    } else if (word.starts_with("--keep=")) {
      bench.root = value;
      bench.keeps = true;
    } else if (word.starts_with("--python=")) {
      bench.python = value;
    } else if (word.starts_with("--released=")) {
      bench.released = fs::is_directory(value) ? value + "/bin/racecheck" : value;
    } else if (word.starts_with("--library=")) {
      bench.library = value;
    } else if (std::sscanf(word.c_str(), "--ops=%lu", &bench.ops) != 1 &&
               std::sscanf(word.c_str(), "--runs=%d", &bench.runs) != 1) {
      Die(word + " is no row or flag; docs/performance.md lists them");
    }
  }
  if (bench.ops < 10'000 || bench.runs < 1) Die("--ops is at least 10000, and --runs at least 1");
  for (const auto& [name, run] : chosen.empty() ? usual : chosen) run();
  return 0;
}

}  // namespace
}  // namespace racecheck::bench

int main(int argc, char** argv) { return racecheck::bench::Main({argv + 1, argv + argc}); }

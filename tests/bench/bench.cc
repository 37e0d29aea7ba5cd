// Times the whole `racecheck` process beside libprotobuf's generated code merely parsing the same
// ops, from memory, into one reused message. Each figure is the best of five runs' CPU time.
//
//   tools/bazelw run //tests/bench -- [--ops=N] [--keep=DIR] [WORKLOAD]...
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <functional>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <vector>

#include "tests/bench/workloads.h"

namespace racecheck::bench {
namespace {

namespace fs = std::filesystem;

constexpr int kRuns = 5;
constexpr const char* kChecker = "cli/racecheck";

struct Workload {
  std::string name;
  uint32_t processes = 1;
  bool rooted = true;
  int exit_code = 0;
  std::function<void(TraceBuilder&, uint64_t ops, uint32_t process)> write;
};

std::vector<Workload> Workloads() {
  constexpr uint32_t kRanks = 256;
  return {
      {"streams", 1, true, 0,
       [](auto& trace, uint64_t ops, uint32_t) { WriteStreams(trace, ops, false); }},
      {"racy-streams", 1, true, 1,
       [](auto& trace, uint64_t ops, uint32_t) { WriteStreams(trace, ops * 2 / 5, true); }},
      {"tiled-graph", 1, false, 0,
       [](auto& trace, uint64_t ops, uint32_t) { WriteTiledGraph(trace, ops / 10, ops / 100); }},
      {"ranks", kRanks, true, 0,
       [](auto& trace, uint64_t ops, uint32_t rank) {
         WriteRank(trace, ops / kRanks, rank, kRanks);
       }},
  };
}

[[noreturn]] void Die(const std::string& message) {
  std::fprintf(stderr, "bench: %s\n", message.c_str());
  std::exit(2);
}

uint64_t Generate(const Workload& workload, uint64_t ops, const fs::path& directory) {
  fs::create_directories(directory);
  uint64_t written = 0;
  for (uint32_t process = 0; process < workload.processes; ++process) {
    const fs::path path = directory / (std::to_string(process) + ".trace");
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
    TraceBuilder trace(trace::DescriptorSink(file), {process, workload.processes, workload.rooted});
    workload.write(trace, ops, process);
    if (!trace.Finish()) Die("cannot write " + path.string());
    close(file);
    written += trace.op_count();
  }
  return written;
}

double ParseSeconds(const fs::path& directory) {
  std::clock_t ticks = 0;
  v1::Op op;
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    const int file = open(entry.path().c_str(), O_RDONLY);
    void* bytes = mmap(nullptr, entry.file_size(), PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
    if (bytes == MAP_FAILED) Die("cannot read " + entry.path().string());
    ticks -= std::clock();
    protozero::pbf_reader fields(static_cast<const char*>(bytes), entry.file_size());
    while (fields.next(trace::kOpField)) {
      const protozero::data_view view = fields.get_view();
      if (!op.ParseFromArray(view.data(), static_cast<int>(view.size()))) Die("an op is malformed");
    }
    ticks += std::clock();
    munmap(bytes, entry.file_size());
    close(file);
  }
  return static_cast<double>(ticks) / CLOCKS_PER_SEC;
}

struct Usage {
  double seconds = 0;
  double mebibytes = 0;
};

// A spawned child would report this process's peak memory as its own; a forked one does not.
Usage RunChecker(const fs::path& directory, int exit_code) {
  const pid_t child = fork();
  if (child == 0) {
    execl(kChecker, kChecker, "--output=/dev/null", directory.c_str(), nullptr);
    _exit(127);
  }
  int status = 0;
  rusage usage{};
  if (wait4(child, &status, 0, &usage) != child || !WIFEXITED(status) ||
      WEXITSTATUS(status) != exit_code) {
    Die("racecheck did not give the expected verdict on " + directory.string());
  }
  const auto seconds = [](timeval time) { return time.tv_sec + time.tv_usec / 1e6; };
  return {seconds(usage.ru_utime) + seconds(usage.ru_stime), usage.ru_maxrss / 1024.0};
}

void Measure(const Workload& workload, uint64_t ops, const fs::path& directory) {
  const uint64_t written = Generate(workload, ops, directory);
  double parse = 1e9;
  Usage check{1e9, 0};
  for (int run = 0; run < kRuns; ++run) {
    parse = std::min(parse, ParseSeconds(directory));
    const Usage usage = RunChecker(directory, workload.exit_code);
    check = {std::min(check.seconds, usage.seconds), std::max(check.mebibytes, usage.mebibytes)};
  }
  std::printf("%-14s %10lu %9.2f %9.2f %7.2f %9.0f\n", workload.name.c_str(), written, parse,
              check.seconds, check.seconds / parse, check.mebibytes);
  std::fflush(stdout);
}

int Main(const std::vector<std::string>& words) {
  const std::vector<Workload> workloads = Workloads();
  uint64_t ops = 10'000'000;
  fs::path kept;
  std::vector<Workload> chosen;
  for (const std::string& word : words) {
    const auto named = std::ranges::find(workloads, word, &Workload::name);
    if (named != workloads.end()) {
      chosen.push_back(*named);
    } else if (word.starts_with("--keep=")) {
      kept = word.substr(word.find('=') + 1);
    } else if (std::sscanf(word.c_str(), "--ops=%lu", &ops) != 1 || ops < 1000) {
      Die(word + " is no workload, --keep=DIR or --ops=N with N at least 1000");
    }
  }
  const fs::path root =
      kept.empty() ? fs::temp_directory_path() / ("racecheck-bench-" + std::to_string(getpid()))
                   : kept;
  std::printf("%-14s %10s %9s %9s %7s %9s\n", "workload", "ops", "parse s", "check s", "ratio",
              "peak MiB");
  for (const Workload& workload : chosen.empty() ? workloads : chosen) {
    Measure(workload, ops, root / workload.name);
    if (kept.empty()) fs::remove_all(root);
  }
  return 0;
}

}  // namespace
}  // namespace racecheck::bench

int main(int argc, char** argv) { return racecheck::bench::Main({argv + 1, argv + argc}); }

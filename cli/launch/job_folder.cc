#include "cli/launch/job_folder.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <map>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/log/records.h"
#include "capture/log/writer.h"
#include "checker/report/words.h"
#include "cli/traces.h"
#include "common/status.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kPartPrefix[] = "part-";
constexpr char kMixedFolder[] =
    ": it holds the kept logs of another run; give each job a new folder";
constexpr size_t kBootDigits = 8;
constexpr uint32_t kMostRanks = 1 << 20;

// Machines that have one name are told apart by their boots.
std::string NodeFolderName(std::string host) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::ranges::replace(host, '/', '_');
  return absl::StrCat(host, ".", boot.substr(0, kBootDigits));
}

bool IsPart(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with(kPartPrefix) && folder.parent_path().has_extension();
}

bool HoldsKeptLogs(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::count(FilesIn(folder, ignored), log::kExtension, &fs::path::extension) > 0;
}

std::vector<fs::path> PartsOf(const fs::path& job) {
  std::vector<fs::path> parts;
  std::error_code ignored;
  for (const fs::path& node : FilesIn(job, ignored)) {
    for (const fs::path& part : FilesIn(node, ignored)) {
      if (IsPart(part)) parts.push_back(part);
    }
  }
  return parts;
}

// The ranks of one launcher that have left a log.
struct Roll {
  std::map<uint32_t, fs::path> parts;  // By rank.
  std::set<std::string> nodes;
};
using Rolls = std::map<std::pair<uint32_t, uint32_t>, Roll>;  // By launcher and count.

log::Rank RankOf(const lower::RawLog& log) {
  const log::Record first = log::Reader(log.bytes).Next().value_or(log::Record());
  const log::Rank rank = first.As<log::Process>().rank;
  const bool is_valid = rank.launcher < std::size(log::kLaunchers) && rank.count <= kMostRanks;
  return is_valid ? rank : log::Rank();
}

absl::Status Enrol(const lower::RawLog& log, const fs::path& part, Rolls& rolls) {
  const log::Rank rank = RankOf(log);
  if (rank.count <= 1) return absl::OkStatus();
  Roll& roll = rolls[{rank.launcher, rank.count}];
  roll.nodes.insert(Quoted(log.node));
  const fs::path& known = roll.parts.try_emplace(rank.number, part).first->second;
  if (known == part) return absl::OkStatus();
  return InvalidInput(known.string(), " and ", part.string(), " both hold rank ", rank.number,
                      "; give each job a new folder");
}

void AddMissingRanks(const Rolls& rolls, Logs& job) {
  for (const auto& [launch, roll] : rolls) {
    const auto [launcher, count] = launch;
    std::vector<uint32_t> absent;
    for (uint32_t rank = 0; rank < count; ++rank) {
      if (!roll.parts.contains(rank)) absent.push_back(rank);
    }
    if (absent.empty()) continue;
    job.lacks_logs = true;
    job.shortfalls.push_back(absl::StrCat("a node or a rank is missing: of the ", count,
                                          " ranks of ", log::kLaunchers[launcher].name,
                                          ", there is no log of ", Numbered("rank", absent),
                                          "; the others ran on ", absl::StrJoin(roll.nodes, ", ")));
  }
}

}  // namespace

std::string Part::Name() const {
  const log::Rank rank = log::RankFromEnvironment();
  return rank.count == 0 ? Quoted(node) : absl::StrCat(Quoted(node), " (rank ", rank.number, ")");
}

absl::StatusOr<Part> AddPart(const fs::path& job) {
  if (HoldsKeptLogs(job)) return InvalidInput(job.string(), kMixedFolder);
  utsname machine{};
  uname(&machine);
  std::error_code error;
  const fs::path root = fs::absolute(job, error);
  Part part = {.meeting = root / ".meeting", .node = machine.nodename};
  const fs::path node = root / NodeFolderName(part.node);
  for (const fs::path& folder : {part.meeting, node}) {
    fs::create_directories(folder, error);
    if (error) return absl::ErrnoToStatus(error.value(), job.string());
  }
  std::string folder = node / absl::StrCat(kPartPrefix, "XXXXXX");
  if (mkdtemp(folder.data()) == nullptr) return absl::ErrnoToStatus(errno, job.string());
  part.folder = folder;
  return part;
}

absl::Status SignPart(const Part& part) {
  const log::Process self = {.pid = static_cast<uint32_t>(getpid()),
                             .rank = log::RankFromEnvironment()};
  log::Writer writer;
  writer.Add({.header = {.type = log::Process::kType, .thread = 1},
              .body = {reinterpret_cast<const char*>(&self), sizeof self},
              .tail = part.node + std::string("\0racecheck", sizeof "racecheck")});
  const fs::path path = part.folder / absl::StrCat(self.pid, "-0", log::kExtension);
  std::ofstream file(path, std::ios::binary);
  if (file << std::move(writer).Unsealed() << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, path.string());
}

// Virtual devices meet only on one kernel, so the parts have one clock and can share a page.
Meanwhile ShareProgress(const Part& part, log::Roster& roster) {
  using Time = std::atomic<uint64_t>;
  const int file = open((part.meeting / "progress").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return nullptr;
  void* page = MAP_FAILED;
  if (posix_fallocate(file, 0, sizeof(Time)) == 0) {
    page = mmap(nullptr, sizeof(Time), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  close(file);
  if (page == MAP_FAILED) return nullptr;
  return [&shared = *static_cast<Time*>(page), &own = roster.last_progress_ns](bool /*is_ending*/) {
    if (own > shared) shared = own.load();
    if (shared > own) own = shared.load();
    return Then::kRest;
  };
}

bool HoldsRawLogs(const fs::path& path) { return HoldsKeptLogs(path) || !PartsOf(path).empty(); }

absl::StatusOr<Logs> OpenLogsOrJob(const fs::path& job) {
  std::error_code ignored;
  if (IsPart(fs::canonical(job, ignored))) {
    return InvalidInput(job.string(), ": it is only a part of a job; name the job's folder");
  }
  if (PartsOf(job).empty()) return OpenLogs(job);
  if (HoldsKeptLogs(job)) return InvalidInput(job.string(), kMixedFolder);
  struct Opened {
    fs::path folder;
    Logs logs;
    uint32_t first_rank = 0;
  };
  std::vector<Opened> parts;
  std::map<std::string, std::set<fs::path>> machines;  // By the name of their host.
  for (const fs::path& folder : PartsOf(job)) {
    ASSIGN_OR_RETURN(Logs logs, OpenLogs(folder));
    uint32_t first_rank = UINT32_MAX;
    for (const lower::RawLog& log : logs.logs) {
      if (RankOf(log).count != 0) first_rank = std::min(first_rank, RankOf(log).number);
    }
    parts.push_back({folder, std::move(logs), first_rank});
    machines[folder.parent_path().stem()].insert(folder.parent_path());
  }
  // So that processes and devices have the same numbers in every run.
  std::ranges::stable_sort(parts, {}, &Opened::first_rank);

  Logs all;
  Rolls rolls;
  for (auto& [folder, logs, first_rank] : parts) {
    const fs::path machine = folder.parent_path();
    const std::string node =
        machines[machine.stem()].size() == 1 ? machine.stem() : machine.filename();
    if (logs.logs.empty() || fs::exists(folder / log::kRosterFile, ignored)) {
      all.shortfalls.push_back(
          absl::StrCat("the run on ", Quoted(node), " was killed, or has not ended"));
    }
    for (lower::RawLog& log : logs.logs) {
      log.name = (folder / log.name).lexically_relative(job);
      log.node = node;
      RETURN_IF_ERROR(Enrol(log, folder, rolls));
      all.logs.push_back(std::move(log));
    }
    all.files.insert(all.files.end(), logs.files.begin(), logs.files.end());
  }
  AddMissingRanks(rolls, all);
  return all;
}

}  // namespace racecheck::cli

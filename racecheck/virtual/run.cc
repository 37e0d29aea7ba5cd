// Reads this process's raw log, which the virtual runtimes write as they would under `racecheck
// run`.
#include "racecheck/virtual/run.h"

#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>
#include <ostream>
#include <set>
#include <sstream>
#include <string_view>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/log/writer.h"
#include "capture/lower/lower.h"
#include "common/cpp_name.h"
#include "common/scratch.h"

// libracecheck_probe.so has these, and cannot be sealed into this archive.
extern "C" const char* racecheck_probe_log_path(const char* directory);
extern "C" void racecheck_probe_fail(const char* entry_point, int code, int skip, int times);

namespace racecheck {
namespace {

// Holds the log, unless `racecheck run` has a place for it.
class LogDirectory {
 public:
  LogDirectory() { Read(); }

  // Empty if there is no log.
  std::string Read() const {
    const char* file =
        racecheck_probe_log_path(folder_.status().ok() ? folder_.path().c_str() : nullptr);
    std::ostringstream bytes;
    if (file != nullptr) bytes << std::ifstream(file, std::ios::binary).rdbuf();
    return std::move(bytes).str();
  }

 private:
  ScratchFolder folder_;
};

// Before the program's own statics: a run must know of every stream and allocation.
[[gnu::init_priority(101)]] const LogDirectory log_directory;

std::vector<log::Record> RecordsOf(std::string_view bytes) {
  std::vector<log::Record> records;
  log::Reader reader(bytes);
  while (const std::optional<log::Record> record = reader.Next()) records.push_back(*record);
  return records;
}

Launch LaunchOf(const log::Record& record, const std::string& mangled) {
  const auto logged = record.As<log::Launch>();
  const log::Target& target = logged.target;
  Launch launch{.kernel = CppName(mangled).instance,
                .grid = std::to_array(logged.grid),
                .block = std::to_array(logged.block),
                .shared_bytes = logged.shared_bytes,
                .device = record.header.device,
                .in_graph = target.how != log::Target::kStream || target.node != 0};
  if (target.how == log::Target::kStream && target.handle != log::kLegacyStream) {
    launch.stream = reinterpret_cast<void*>(target.handle);  // NOLINT(performance-no-int-to-ptr)
  }
  std::string_view tail = record.tail;
  if ((logged.flags & log::Launch::kPacked) != 0) {
    launch.arguments.emplace_back(tail);
    return launch;
  }
  for (const uint32_t size : log::Take<uint32_t>(tail, logged.arguments)) {
    launch.arguments.emplace_back(tail.substr(0, size));
    tail.remove_prefix(launch.arguments.back().size());
  }
  return launch;
}

// The entry points that records from `first` on come from.
std::set<std::string_view> CalledFrom(const std::vector<log::Record>& records, size_t first) {
  std::map<uint32_t, std::string_view> sites;
  std::set<std::string_view> called;
  for (size_t i = 0; i < records.size(); ++i) {
    if (records[i].header.type == log::Type::kSite) {
      const auto site = records[i].As<log::Site>();
      std::string_view& name = sites[site.id] = records[i].tail;
      log::Take<uint64_t>(name, site.frames);
    } else if (i >= first) {
      called.insert(sites[records[i].header.site]);
    }
  }
  return called;
}

// Why the live log lacks calls, or "".
std::string_view Shortfall(std::string_view whole) {
  const std::optional<log::FileHeader> header = log::ReadFileHeader(whole);
  if (!header || header->lost != 0) {
    return "the virtual runtime could not write its log; set TMPDIR to a folder with room";
  }
  log::Reader reader(whole);
  while (reader.Next()) {
  }
  return reader.damaged() ? "the virtual runtime's log is damaged; look for a stray write" : "";
}

// The log with a capture window that opens at the record `first`. What came before still defines
// and orders things, but is not checked. The process is still running, so the copy gets the end
// that its own log lacks.
std::string WindowFrom(std::string_view whole, size_t first) {
  const std::vector<log::Record> records = RecordsOf(whole);
  const std::set<std::string_view> called = CalledFrom(records, first);
  log::Writer window;
  for (size_t i = 0; i <= records.size(); ++i) {
    if (i == first && i != 0) {
      const log::Profiler on{1};
      log::RecordHeader header = records[i - 1].header;
      header.type = log::Type::kProfiler;
      header.site = 0;
      window.Add({header, {reinterpret_cast<const char*>(&on), sizeof(on)}});
    }
    if (i == records.size()) break;
    const log::Record& record = records[i];
    const log::Type type = record.header.type;
    // An unmodelled call is logged once, so an earlier mention may be the only one of this run's.
    const bool stale = type == log::Type::kFailedCall ||
                       (type == log::Type::kUnmodelled &&
                        !called.contains(record.tail.substr(0, record.tail.find(' '))));
    if (type != log::Type::kProfiler && !(i < first && stale)) window.Add(record);
  }
  return std::move(window).Seal({}, Shortfall(whole));
}

}  // namespace

VirtualRun::VirtualRun() : first_record_(RecordsOf(log_directory.Read()).size()) {}

VirtualRun::~VirtualRun() { racecheck_probe_fail(nullptr, 0, 0, 0); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the order ends with the run.
void VirtualRun::Fail(const std::string& entry_point, int code, int skip, int times) {
  racecheck_probe_fail(entry_point.c_str(), code, skip, times);
}

std::vector<Launch> VirtualRun::Launches() const {
  const std::string bytes = log_directory.Read();
  const std::vector<log::Record> records = RecordsOf(bytes);
  std::map<uint64_t, std::string> kernels;
  std::vector<Launch> launches;
  for (size_t i = 0; i < records.size(); ++i) {
    const log::Record& record = records[i];
    if (record.header.type == log::Type::kKernel) {
      kernels[record.As<log::Kernel>().id] = record.tail;
    } else if (record.header.type == log::Type::kLaunch && i >= first_record_) {
      launches.push_back(LaunchOf(record, kernels[record.As<log::Launch>().kernel]));
    }
  }
  return launches;
}

Trace VirtualRun::GetTrace() const {
  const std::string window = WindowFrom(log_directory.Read(), first_record_);
  const lower::RawLog raw{"the virtual run", window};
  std::string trace;
  const auto sink = [&](uint32_t) { return trace::StringSink(trace); };
  const lower::Options options = {.profiler_window = first_record_ != 0};
  const absl::Status lowered =
      lower::Lower({&raw, 1}, options, sink,
                   "no call reached a virtual runtime; is the test linked against one?");
  if (!lowered.ok()) {
    trace.clear();
    // A trace of that gap alone.
    lower::Lower({}, options, sink, std::string(lowered.message())).IgnoreError();
  }
  return Trace::FromBytes(std::move(trace), raw.name);
}

std::ostream& operator<<(std::ostream& out, const Launch& launch) {
  const auto print = [&](const std::array<uint32_t, 3>& size) {
    out << '(' << size[0] << ", " << size[1] << ", " << size[2] << "), ";
  };
  out << launch.kernel << "<<<";
  print(launch.grid);
  print(launch.block);
  return out << launch.shared_bytes << ", " << launch.stream << ">>> on device " << launch.device;
}

}  // namespace racecheck

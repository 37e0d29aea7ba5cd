// Turns the raw logs of a run into traces. This folder is the one statement of what CUDA, HIP,
// their BLAS libraries and NCCL order; docs/capture.md lists the rules.
//
// An order that the vendor promises is an ordinary wait. One that only happens to hold is
// `incidental`. What cannot be lowered becomes a Gap, so the verdict is never clean by omission.
// Each record is read once, and the cost is linear in their number, footprints aside.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "capture/log/reader.h"
#include "capture/lower/origins.h"
#include "trace/write/sink.h"
#include "trace/write/writer.h"

namespace racecheck::footprint {
class InexactKernels;
class Memory;
class Rules;
struct Footprint;
struct Launch;
}  // namespace racecheck::footprint

namespace racecheck::lower {

inline constexpr char kNoCalls[] = "the program made no GPU call";

struct RawLog {
  std::string name;  // For messages.
  std::string_view bytes;
  std::string node;  // The machine that it is from, if the logs are of several.
};

struct Options {
  footprint::Rules* rules = nullptr;
  std::vector<std::string> gaps;  // What else was not recorded, such as the rest of a killed run.
  bool lacks_logs = false;        // Some of those gaps are whole processes.
  bool symbolize = true;          // Runs addr2line, and reads source files for names.
  bool uninitialized = false;     // Device allocations start with no defined contents.
  bool profiler_window = false;   // Checks only what cudaProfilerStart and Stop enclose.
  size_t max_held_records = size_t{1} << 18;  // That wait for a later one to decide them.
  trace::Compression compression = trace::Compression::kNone;
  const std::atomic<bool>* memory_is_short = nullptr;  // Once it is, records are left out.
  std::vector<Origins>* origins = nullptr;             // If given, it gets those of each trace.
  footprint::InexactKernels* inexact = nullptr;        // If given, it is told of each launch.
  // Sees each launch with its module's images, once it has been analysed.
  std::function<void(const footprint::Launch&, std::span<const std::string_view>,
                     const footprint::Memory&, const footprint::Footprint&)>
      on_launch;
};

// Where the binary trace of a log's process goes. It is called at most once for each log, and only
// for one with a GPU or MPI call. If there is none, the first gets an empty trace. Several traces
// are written at once, and their processes are numbered from 0 in the order of their logs.
using SinkFor = std::function<trace::Sink(uint32_t log)>;

struct Job;
struct Node;
class Process;

// Takes the records of a job as they come, and writes its traces as it goes. Memory follows the
// program's sites, streams, allocations and graphs, and not the number of its calls.
class Lowering {
 public:
  Lowering(Options options, SinkFor sink_for);
  ~Lowering();

  // Returns the new log's number.
  uint32_t AddLog(const std::string& node = {});
  // The records of each node come in order of time. Unless one has an owner, its bytes must outlive
  // this object.
  void Add(uint32_t log, log::Record record);

  // From now on, some process's records are lost. They may have ordered the processes that share
  // memory, so those are followed no further. A race in what is left is a race of the whole run.
  void LoseRecords() { lacks_records_ = true; }

  // No more records will come from the log's node.
  void EndNode(uint32_t log);
  // Whether the log's node can go no further until another has.
  bool IsBlocked(uint32_t log) const;
  // What blocks it will never come.
  void Unblock(uint32_t log);

  // All records up to that time have come. Those that a second's wait settles are held no longer.
  void Hurry(uint64_t time_ns);
  // Hands the sinks all that has been lowered.
  void Flush();
  // Whether, since the last call, an amendment could have changed the findings of earlier ops.
  bool WasUpset();
  // Ends the child processes that symbolise. New sites start them again.
  void Rest();

  struct Ending {
    std::vector<std::string> gaps;  // Why the traces are incomplete, besides those of the options.
    std::string no_calls_gap = kNoCalls;
    std::vector<uint32_t> order;  // Of the logs, if not that in which they were added.
  };
  absl::Status Finish(Ending ending);

 private:
  bool IsDecided(const Node& node) const;
  bool IsBlocked(const Node& node) const;
  void LowerWhatIsDecided();

  const Options options_;
  const SinkFor sink_for_;
  const std::unique_ptr<Job> job_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<std::unique_ptr<Process>> processes_;  // By log.
  uint64_t hurried_until_ns_ = 0;
  uint64_t upsets_ = 0;
  bool lacks_records_ = false;
  bool is_out_of_memory_ = false;
};

// Lowers the logs of a run that is over.
absl::Status Lower(std::span<const RawLog> logs, const Options& options, const SinkFor& sink_for,
                   std::string no_calls_gap = kNoCalls);

}  // namespace racecheck::lower

#include "tests/lower/program.h"

#include <cstdlib>
#include <memory>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "capture/log/writer.h"
#include "capture/lower/lower.h"
#include "checker/check.h"
#include "checker/report/text.h"
#include "common/status.h"
#include "gtest/gtest.h"
#include "tests/lower/live.h"
#include "trace/inspect/print.h"
#include "trace/open/open.h"

namespace racecheck::lower::test {
namespace {

constexpr const char* kStoreIt = "st.global.u32 [%rd2], %r1;";
constexpr const char* kLoadIt = "ld.global.u32 %r1, [%rd2];";
constexpr const char* kLoadOffset = "ld.global.u32 %rd0, [%rd2]; add.s64 %rd2, %rd2, %rd0;";
constexpr const char* kWait = "griddepcontrol.wait;";
constexpr const char* kTrigger = "griddepcontrol.launch_dependents;";

// By Kernel, from 1.
constexpr const char* kBodies[][2] = {
    {kStoreIt, ""},    {kTrigger, kStoreIt}, {kLoadIt, kWait},       {kWait, kLoadIt},
    {kTrigger, kWait}, {kWait, kTrigger},    {kLoadOffset, kStoreIt}};

std::string Ptx() {
  std::string ptx = ".version 8.0\n.target sm_90\n.address_size 64\n";
  int number = 0;
  for (const auto& [first, second] : kBodies) {
    absl::StrAppend(&ptx, ".visible .entry kernel", ++number, "(.param .u64 p) {\n",
                    ".reg .b32 %r<2>;\n.reg .b64 %rd<3>;\nld.param.u64 %rd1, [p];\n"
                    "cvta.to.global.u64 %rd2, %rd1;\nmov.u32 %r1, 1;\n",
                    first, "\n", second, "\nret;\n}\n");
  }
  return ptx;
}

Handle Touch(Process& process, To to, log::Operand operand, const char* name) {
  process.Log(log::LibraryCall{to}, Bytes(std::vector{operand}), name);
  return to.node;
}

}  // namespace

Process::Process(uint64_t& clock, uint32_t pid, log::Probe::Kind probe) : clock_(clock) {
  const log::FileHeader header = {.version = 1};
  bytes.assign(reinterpret_cast<const char*>(&header), log::kVersion1HeaderBytes);
  Log(log::Process{pid, pid == 1 ? 0U : 1U});
  Log(log::Probe{probe, log::Probe::kAll});
  Log(log::Module{.id = 1, .arch = 90}, Ptx());
  for (uint64_t id = kStore; id <= kScatter; ++id) {
    Log(log::Kernel{id, 1}, absl::StrCat("kernel", id));
  }
}

void Process::Append(log::Type type, std::string_view body, std::string_view tail,
                     const char* entry_point) {
  if (type != log::Type::kSite && site == 0) Log(log::Site{++sites_}, entry_point);
  const log::RecordHeader header = {
      static_cast<uint32_t>(sizeof header + body.size() + tail.size()),
      type,
      static_cast<uint16_t>(body.size()),
      thread,
      site != 0 ? site : sites_,
      ++clock_,
      device,
      context,
      vendor};
  bytes.append(reinterpret_cast<const char*>(&header), sizeof header).append(body).append(tail);
  bytes.resize(log::Padded(bytes.size()));
}

uint64_t Process::Malloc(log::Memory memory) {
  const uint64_t address = NewHandle();
  Log(log::Allocate{.address = address, .size = kSize, .memory = memory});
  return address;
}

uint64_t Process::MallocAsync(To to) {
  const uint64_t address = NewHandle();
  Log(log::AllocateAsync{to, address, kSize});
  return address;
}

Handle Process::Stream(bool non_blocking) {
  const Handle stream = NewHandle();
  Log(log::Stream{stream, log::Stream::kCreate, non_blocking});
  return stream;
}

Handle Process::Event(uint32_t flags) {
  const Handle event = NewHandle();
  Log(log::Event{event, log::Event::kCreate, flags});
  return event;
}

Handle Process::Read(To to, uint64_t address, uint64_t size) {
  return Touch(*this, to, {.address = address, .rows = size}, "read");
}

Handle Process::Write(To to, uint64_t address, uint64_t size) {
  return Touch(*this, to, {.address = address, .rows = size, .mode = log::Operand::kWrite},
               "write");
}

Handle Process::Launch(To to, Kernel kernel, uint64_t address, log::Launch launch) {
  launch.target = to;
  launch.kernel = kernel;
  launch.arguments = 1;
  Log(launch, Bytes<uint32_t>({sizeof address}) + Bytes<uint64_t>({address}));
  return to.node;
}

void Process::Copy(To to, uint64_t target, uint64_t source, uint32_t flags, uint64_t size) {
  Log(
      log::Copy{
          .target = to, .to = {target}, .from = {source}, .width_bytes = size, .flags = flags},
      {}, "copy");
}

void Process::Memset(uint64_t target, uint64_t size) {
  Log(log::Fill{.target = To(kLegacy), .to = {target}, .width_bytes = size, .blocking = 1});
}

void Process::Order(Handle first, Handle second) {
  const Handle event = Event();
  Record(first, event);
  Wait(second, event);
}

Handle Process::Graph() {
  const Handle graph = NewHandle();
  Log(log::Graph{graph});
  return graph;
}

Handle Process::EndCapture(Handle stream) {
  const Handle graph = NewHandle();
  Log(log::Capture{stream, graph, log::Capture::kEnd});
  return graph;
}

Handle Process::Instantiate(Handle graph, uint32_t flags) {
  const Handle exec = NewHandle();
  Log(log::Graph{exec, graph, 0, log::Graph::kInstantiate, flags});
  return exec;
}

std::vector<Handle> Process::Communicators(uint32_t ranks, bool non_blocking) {
  const std::string id = absl::StrCat(NewHandle());
  std::vector<Handle> handles;
  for (uint32_t rank = 0; rank < ranks; ++rank) {
    Log(log::Communicator{.handle = handles.emplace_back(NewHandle()),
                          .ranks = ranks,
                          .rank = rank,
                          .device = rank,
                          .non_blocking = non_blocking},
        id);
  }
  return handles;
}

void Process::Call(To to, Handle communicator, log::Collective::Kind kind, uint64_t send,
                   uint64_t receive, uint32_t peer, uint64_t count) {
  Log(log::Collective{to, communicator, send, receive, count, kind, peer}, {}, "collective");
}

std::vector<std::string> Program::Logs() const {
  std::vector<const Process*> processes = {this};
  for (const Process& child : children_) processes.push_back(&child);
  std::vector<std::string> logs;
  for (log::End end = {.count = static_cast<uint32_t>(processes.size())}; end.number < end.count;
       ++end.number) {
    const std::string& plain = processes[end.number]->bytes;
    log::Reader reader(plain);
    log::Writer writer;
    while (const std::optional<log::Record> record = reader.Next()) writer.Add(*record);
    // What a test has made unreadable goes to the lowering as it is.
    logs.push_back(reader.damaged() ? plain : std::move(writer).Seal(end));
  }
  return logs;
}

absl::StatusOr<std::map<uint32_t, std::string>> Program::Traces(
    const std::vector<std::string>& logs) const {
  std::vector<RawLog> raw;
  raw.reserve(logs.size());
  for (const std::string& log : logs)
    raw.push_back({absl::StrCat("log ", raw.size()), log, nodes.empty() ? "" : nodes[raw.size()]});
  std::map<uint32_t, std::string> traces;
  RETURN_IF_ERROR(
      Lower(raw, options, [&](uint32_t log) { return trace::StringSink(traces[log]); }));
  return traces;
}

Outcome Program::CheckLogs(const std::vector<std::string>& logs, bool strict) const {
  const auto traces = Traces(logs);
  if (!traces.ok()) return {"refused", traces.status().ToString()};
  std::vector<std::unique_ptr<trace::Input>> owned;
  std::vector<const trace::Input*> inputs;
  for (const auto& [log, trace] : *traces) {
    inputs.push_back(owned.emplace_back(trace::MemoryInput("trace", trace)).get());
  }
  const auto report = checker::Check(inputs, {.strict = strict});
  return report.ok() ? OutcomeOf(*report) : Outcome{"invalid", report.status().ToString()};
}

Outcome OutcomeOf(const report::Report& report) {
  std::set<std::string> kinds;
  for (const report::Finding& finding : report.findings()) {
    kinds.insert(finding.kind() + (finding.severity() == "error" ? "" : "?"));
  }
  std::vector<std::string> words(kinds.begin(), kinds.end());
  if (!report.not_checked().empty()) words.emplace_back("incomplete");
  return {words.empty() ? "clean" : absl::StrJoin(words, " "),
          report::ToText(report, report::Color::kNone)};
}

std::string Program::TraceText() const {
  std::string text;
  const absl::Status status = trace::PrintText(*trace::MemoryInput("trace", Traces(Logs())->at(0)),
                                               [&](std::string_view part) {
                                                 text += part;
                                                 return true;
                                               });
  return status.ok() ? text : status.ToString();
}

// Records that make no sense, though their checksums hold, must never crash or hang the lowering.
// RACECHECK_DAMAGED_LOGS sets how many damaged copies of each case are tried.
static void Damage(Program& program) {
  static std::mt19937_64 random(1);
  const char* seeds = std::getenv("RACECHECK_DAMAGED_LOGS");
  const std::string whole = program.bytes;
  const size_t start = Program().bytes.size();
  for (int left = seeds == nullptr ? 10 : std::atoi(seeds); left > 0; --left) {
    program.bytes = whole;
    for (int i = 0; i < 3; ++i) {
      const auto word = [&] { return (start + random() % (whole.size() - start)) & ~size_t{3}; };
      const uint32_t small = random() % 48;
      const char* from = i == 0 ? reinterpret_cast<const char*>(&small) : &whole[word()];
      program.bytes.replace(word(), 4, random() % 8 == 0 ? "\xff\xff\xff\xff" : from, 4);
    }
    program.Check();
  }
}

// Unless it says that it lacked a second reading, a live check finds the same.
static void ExpectTheSameLive(const Program& program, const char* name) {
  const std::optional<Outcome> live = CheckLive(program.Logs(), program.options);
  if (!live || live->text.find("a second reading") != std::string::npos) return;
  EXPECT_EQ(live->summary, program.Check().summary) << name << ", live\n" << live->text;
}

void Expect(const std::vector<Case>& cases) {
  for (const Case& row : cases) {
    Program program;
    row.write(program);
    ExpectTheSameLive(program, row.name);
    for (const bool strict : {false, true}) {
      const Outcome outcome = program.Check(strict);
      EXPECT_EQ(outcome.summary,
                strict && row.expected_if_strict ? row.expected_if_strict : row.expected)
          << row.name << (strict ? ", strict\n" : "\n") << outcome.text;
    }
  }
}

void Expect(const std::vector<Twins>& cases) {
  for (const Twins& row : cases) {
    for (const bool mended : {false, true}) {
      Program program;
      row.write(program, mended);
      ExpectTheSameLive(program, row.name);
      for (const bool strict : {false, true}) {
        const Outcome outcome = program.Check(strict);
        EXPECT_EQ(outcome.summary, !mended || (strict && row.is_incidental) ? row.fault : "clean")
            << row.name << (mended ? ", mended" : "") << (strict ? ", strict\n" : "\n")
            << outcome.text;
      }
      if (mended) Damage(program);
    }
  }
}

}  // namespace racecheck::lower::test

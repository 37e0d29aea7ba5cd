// A program with a protobuf and an Abseil of its own, and the sealed checker. It compiles
// trace.proto for itself, so both sides have the same class names and register the same file.
#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/stubs/common.h>
#include <google/protobuf/text_format.h>

#include <iostream>
#include <sstream>
#include <string>

#include "racecheck/check.h"
#include "racecheck/pypto/pypto.h"
#include "racecheck/recorder.h"
#include "trace/trace.pb.h"

namespace {

constexpr char kRace[] = R"pb(
  op {
    id: 1
    name: "left"
    access { mode: WRITE offset: 64 size: 8 }
  }
  op {
    id: 2
    name: "right"
    access { mode: WRITE offset: 68 size: 8 }
  }
)pb";

std::string RecordedTrace() {
  std::string bytes;
  racecheck::capture::Recorder recorder({.memory = &bytes});
  recorder.Record({.site = "only"});
  recorder.Finish();
  return bytes;
}

// The verdict, then the kind of each finding.
std::string Check(const std::string& trace) {
  const racecheck::Report report = racecheck::Check(racecheck::Trace::FromBytes(trace));
  std::ostringstream outcome;
  outcome << report.verdict;
  for (const racecheck::Finding& finding : report.findings) outcome << " " << finding.kind;
  return outcome.str();
}

}  // namespace

int main() {
  int failures = 0;
  const auto expect = [&](const char* what, const std::string& found, const std::string& expected) {
    if (found == expected) return;
    std::cout << what << ": expected '" << expected << "', found '" << found << "'\n";
    ++failures;
  };

  racecheck::v1::Trace trace;
  if (!google::protobuf::TextFormat::ParseFromString(kRace, &trace)) return 1;
  absl::flat_hash_map<std::string, std::string> encodings = {{"text", kRace},
                                                             {"binary", trace.SerializeAsString()}};
  for (const auto& [name, bytes] : encodings) {
    expect(name.c_str(), Check(bytes), "findings write-write");
  }
  trace.mutable_op(1)->add_after(1);
  expect("ordered", Check(trace.SerializeAsString()), "clean");

  // The reader unwinds the stack to refuse a trace, so this needs the archive's exception tables.
  trace.mutable_op(1)->set_queue(9);
  expect("invalid", Check(trace.SerializeAsString()), "invalid invalid");
  expect("importer", racecheck::pypto::Read({"no/log"}).error.substr(0, 6), "no/log");

  const std::string recorded = RecordedTrace();
  expect("recorded", Check(recorded), "clean");
  expect("parsed here", trace.ParseFromString(recorded) ? trace.site(0).name() : "", "only");

  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const auto knows = [&](const char* type) {
    return pool.FindMessageTypeByName(type) == nullptr ? "no" : "yes";
  };
  expect("our pool has our type", knows("racecheck.v1.Trace"), "yes");
  expect("our pool has the checker's type", knows("racecheck.report.Report"), "no");

  std::cout << absl::StrCat("protobuf ", GOOGLE_PROTOBUF_VERSION, ", Abseil ",
                            ABSL_LTS_RELEASE_VERSION, ": ", failures, " failures\n");
  return failures == 0 ? 0 : 1;
}

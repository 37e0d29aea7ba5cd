#include "trace/import/import.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "racecheck/pypto/pypto.h"
#include "trace/open/open.h"
#include "trace/read/reader.h"

namespace racecheck::trace {
namespace {

using pypto::Word;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* kReferenceRecords[] = {
    "#REvent{RUid{0,7,1},RActWorkspace{range{0x1734bc90,0x17368290,0x1c600}}}",
    "#REvent{RUid{0,7,1},expr{[6,5,0,0,3,1]}}",
    "#REvent{RUid{0,7,1},RActIncastCount{8}}",
    "#REvent{RUid{0,7,1},RActIncast{incast{0},range{0x17912d60,0x17932d60,0x20000}}}",
    "#REvent{RUid{0,7,1},RActIncast{incast{1},range{0x17712d40,0x17812d40,0x100000}}}",
    "#REvent{RUid{0,7,1},RActOutcastCount{4}}",
    "#REvent{RUid{0,7,1},RActOutcast{outcast{0},range{0x17255290,0x17255310,0x80}}}",
    "#REvent{RUid{0,7,1},RActOutcast{outcast{1},range{0x17265290,0x17265310,0x80}}}",
    "#REvent{RUid{0,7,1},RActRawTensorCount{24}}",
    "#REvent{RUid{0,7,1},RActRawTensor{@0,rawDesc{1,1,1048576}}}",
    "#REvent{RUid{0,7,1},RActRawTensor{@1,rawDesc{1,3,131072}}}",
    "#LEvent{LUid{0,7,1,1,2},coa{[1,2,?3,4]}}",
    "#LEvent{LUid{0,7,1,2,2},coa{[5,6,?7,8]}}",
};

pypto::Launch ReadLog(const std::string& text) {
  const std::string path = ::testing::TempDir() + "/device.log";
  std::ofstream(path) << text;
  return pypto::Read({path});
}

void ExpectReferenceValues(const pypto::Launch& launch) {
  ASSERT_EQ(launch.error, "");
  ASSERT_EQ(launch.device_tasks.size(), 1);
  ASSERT_EQ(launch.device_tasks.at(0).roots.size(), 1);
  const pypto::RootTask& root = launch.device_tasks.at(0).roots.at(7);
  EXPECT_EQ(root.root, 1);
  EXPECT_EQ(root.workspace, (pypto::Range{0x1734bc90, 0x17368290}));
  EXPECT_THAT(root.expr, ElementsAre(6, 5, 0, 0, 3, 1));
  EXPECT_EQ(root.incasts.count, 8);
  EXPECT_EQ(root.incasts.entries.size(), 2);
  EXPECT_EQ(root.incasts.entries.at(0).begin, 0x17912d60);
  EXPECT_EQ(root.incasts.entries.at(1).begin, 0x17712d40);
  EXPECT_EQ(root.outcasts.count, 4);
  EXPECT_EQ(root.outcasts.entries.at(0).begin, 0x17255290);
  EXPECT_EQ(root.outcasts.entries.at(1).begin, 0x17265290);
  EXPECT_EQ(root.raw_tensors.count, 24);
  EXPECT_EQ(root.raw_tensors.entries.at(0).size, 0x100000);
  EXPECT_EQ(root.raw_tensors.entries.at(1).size, 0x20000);
  ASSERT_EQ(root.leaves.size(), 2);
  EXPECT_EQ(root.leaves.at(1).kernel, 2);
  EXPECT_EQ(root.leaves.at(2).kernel, 2);
  EXPECT_THAT(root.leaves.at(1).coa, ElementsAre(Word{1}, Word{2}, Word{3, true}, Word{4}));
  EXPECT_THAT(root.leaves.at(2).coa, ElementsAre(Word{5}, Word{6}, Word{7, true}, Word{8}));
}

TEST(PyptoLog, TheReferenceLinesGiveTheirValuesInEverySpelling) {
  const std::vector<std::pair<std::string, std::string>> spellings = {
      {"#trace:", "\n"},
      {"[INFO] 2026-01-02-03:04:05.678.901 77 Run\n\"#trace:\" \" ", "\"\n"},
      {"77 Run DEV_TRACE_PREFIX \" ", "\"\nother #text{\n"},
      {"[DEBUG] PYPTO(77):2026-01-02 03:04:05 [a.cpp:9][MACHINE]:#trace: ", "\n"},
      {"#trace: ", " "},
  };
  for (const auto& [before, after] : spellings) {
    std::string log;
    for (const char* record : kReferenceRecords) log.append(before).append(record).append(after);
    SCOPED_TRACE(log);
    ExpectReferenceValues(ReadLog(log));
  }
}

TEST(PyptoLog, SplitRecordsAreJoinedByThread) {
  for (const char* separator : {"\n", " "}) {
    std::ostringstream log;
    for (int piece = 0; piece < 3; ++piece) {
      int thread = 0;
      for (const char* record : kReferenceRecords) {
        const std::string payload = std::string("#trace: ") + record;
        log << "[DEBUG] 03:04:05 " << ++thread << " Run [Segment " << piece + 1 << "/3]"
            << separator << payload.substr(piece * 20, piece < 2 ? 20 : std::string::npos) << "\n";
      }
    }
    ExpectReferenceValues(ReadLog(log.str()));
  }
}

TEST(PyptoLog, EveryOtherKindOfRecordIsKept) {
  const pypto::Launch launch = ReadLog(R"(
#trace: #REvent{RUid{2,9,1},RActDup{name{"a "b" c"}}} #REvent{RUid{2,9,1},expr{[]}}
#trace: #LEvent{LUid{3,0,1,1,2},LActStart{24}} #LEvent{LUid{3,0,1,1,_},LActFinish{ 25 }}
#trace: #LEvent{LUid{3,0,1,1,2},LActIncast{shape{[4,8]},offset{[0,16]},range{0x10,0x20,0x10}}}
#trace: #REvent{RUid{3,0,1},RActExpressionCount{0}} #DEvent{DUid{3},DActSubmit{8}}
#trace: #DEvent{DUid{_},DActStitchEdge{Producer{LUid{_,0,_,5,_},_},Consumer{_},StitchReasonUniqueMatch}}
#trace: #CtrlEvent{_,WorkspaceSpill{mem{4096},75,range{0x1,0x2,0x1}}} #ScheEvent{1,ThreadStart}
"#trace.ltask.send: tid=1 task=67108865 coreIdx=4 dtaskId=3"
#trace.dtask.built: dtaskId 3
#trace.round.end: round=1
)");
  ASSERT_EQ(launch.error, "");
  ASSERT_EQ(launch.device_tasks.size(), 1);  // The provisional RUid made none.
  const pypto::DeviceTask& task = launch.device_tasks.at(3);
  const pypto::RootTask& root = task.roots.at(0);
  const pypto::LeafTask& leaf = root.leaves.at(1);
  const auto names = [](const std::vector<pypto::Event>& events) {
    std::string all;
    for (const pypto::Event& event : events) all += event.name + " ";
    return all;
  };
  EXPECT_EQ(root.name, R"(a "b" c)");
  EXPECT_EQ(leaf.start_core, 24);
  EXPECT_EQ(leaf.finish_core, 25);
  EXPECT_THAT(leaf.reads, ElementsAre(pypto::Operand{{0x10, 0x20}, {0, 16}, {4, 8}}));
  EXPECT_EQ(names(leaf.events), "ltask.send ");
  EXPECT_EQ(names(root.events), "RActExpressionCount ");
  EXPECT_EQ(names(task.events), "DActSubmit dtask.built ");
  ASSERT_EQ(names(launch.events), "DActStitchEdge WorkspaceSpill ThreadStart round.end ");
  EXPECT_THAT(launch.events[1].arguments, ElementsAre("mem{4096}", "75", "range{0x1,0x2,0x1}"));
  EXPECT_EQ(launch.events[2].thread, 1);
}

TEST(PyptoFolder, GivesEdgesAndOperands) {
  const pypto::Launch launch = pypto::Read({"trace/import/testdata/pypto"});
  ASSERT_EQ(launch.error, "");
  const pypto::LeafTask& leaf = launch.device_tasks.at(0).roots.at(0).leaves.at(2);
  EXPECT_EQ(leaf.core_type, 1);
  EXPECT_THAT(leaf.successors, ElementsAre(pypto::LeafId{1, 0}));
  EXPECT_THAT(leaf.writes, ElementsAre(pypto::Operand{{4096, 8192}, {8, 16}, {16, 16}, {32, 32}}));
  EXPECT_THAT(pypto::Read({"trace/import/testdata/deps.json"}).error, HasSubstr("no PyPTO log"));
}

std::string Sample(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream("trace/import/testdata/" + name).rdbuf();
  return text.str();
}

// Whether the texts were imported. If so, their trace must be valid.
bool Imports(const std::vector<std::string>& texts) {
  std::vector<ForeignFile> files;
  for (const std::string& text : texts) {
    const auto file = Recognize("file", *MemoryStorage(text));
    if (!file.ok() || !*file) return false;
    files.push_back(**file);
  }
  const auto imported = Import(files);
  if (!imported.ok()) {
    EXPECT_THAT(std::string(imported.status().message()), HasSubstr("file: line ")) << texts[0];
    return false;
  }
  const auto input = MemoryInput("trace", imported->front().trace);
  Declarations ignored;
  const auto reader = Reader::Open(*input, ignored).value();
  while (reader->Next() != nullptr) {
  }
  EXPECT_TRUE(reader->status().ok()) << reader->status() << texts[0];
  return true;
}

TEST(Import, ADamagedFileIsRefusedByLineOrGivesAValidTrace) {
  const std::string topology = Sample("pypto/dyn_topo.txt");
  const std::string accesses = Sample("pypto/dep_verify_dump/mem_rawtensor_access.csv");
  const std::vector<std::vector<std::string>> cases = {
      {Sample("allreduce.xml")},        {Sample("allgather.json")}, {Sample("deps.json")},
      {Sample("device.log"), topology}, {topology, accesses},       {accesses, topology}};
  for (const std::vector<std::string>& whole : cases) {
    ASSERT_TRUE(Imports(whole));
    const std::string& text = whole[0];
    int refused = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      const bool is_digit = text[at] >= '0' && text[at] <= '9';
      if (!is_digit && at % 5 != 0) continue;
      for (const char* damage : {"", "2", "\xff", "4611686018427387903"}) {
        std::vector<std::string> texts = whole;
        texts[0].replace(at, *damage == '\0' ? std::string::npos : 1, damage);
        refused += Imports(texts) ? 0 : 1;
      }
    }
    EXPECT_GT(refused, 0);
  }
}

}  // namespace
}  // namespace racecheck::trace

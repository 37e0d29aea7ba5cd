// Gives the records of PyPTO's logs their meaning.
#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trace/import/pypto.h"
#include "trace/import/pypto_records.h"

namespace racecheck::trace {
namespace {

using pypto::Event;
using pypto::LeafTask;
using pypto::Operand;
using pypto::RootTask;

Event EventOf(const Term& term) {
  Event event{std::string(term.word)};
  for (const Term& argument : term.arguments) event.arguments.emplace_back(argument.text);
  return event;
}

// After the kernel's number, `coa` holds for each operand a tensor number, then its offsets, tile
// extents, tensor extents and valid extents. The shapes are taken only if every block matches.
void RecoverShapes(const std::vector<int64_t>& expr, LeafTask& leaf) {
  size_t at = 1;
  const auto take = [&](size_t count) {
    std::vector<uint64_t> values;
    for (; values.size() < count && at < leaf.coa.size(); ++at) {
      const auto [value, is_expression] = leaf.coa[at];
      if (is_expression && static_cast<uint64_t>(value) >= expr.size()) break;
      values.push_back(is_expression ? expr[value] : value);
    }
    return values;
  };
  std::vector<std::pair<Operand*, std::vector<uint64_t>>> shapes;
  for (std::vector<Operand>* operands : {&leaf.reads, &leaf.writes}) {
    for (Operand& operand : *operands) {
      const size_t rank = operand.offset.size();
      ++at;
      if (take(rank) != operand.offset) return;
      at += rank;
      shapes.emplace_back(&operand, take(rank));
      if (take(rank) != operand.shape) return;
    }
  }
  for (auto& [operand, shape] : shapes) operand->tensor_shape = std::move(shape);
}

class LogReader {
 public:
  explicit LogReader(PyptoRun& run) : run_(run) {}

  void Read(const Source& source) {
    source_ = &source;
    VisitRecords(source, {[&](size_t line, const Term& term) { line_ = line, OnRecord(term); },
                          [&](size_t line, const Term& term) { line_ = line, OnDotted(term); },
                          [&](size_t line) { line_ = line, AddGap("a log record is cut off"); }});
  }

  void Finish() {
    for (auto& [number, device_task] : run_.launch.device_tasks) {
      for (auto& [position, root] : device_task.roots) {
        if (const auto expr = exprs_.find({number, position}); expr != exprs_.end())
          root.expr = std::move(expr->second);
        if (const auto name = names_.find(root.root); name != names_.end())
          root.name = name->second;
        for (auto& [call, leaf] : root.leaves) RecoverShapes(root.expr, leaf);
      }
    }
    for (const auto& [key, lists] : lists_) {
      const LeafTask& leaf = run_.Leaf(key);
      run_.logged_operands.insert(key);
      if (lists[0].count.value_or(leaf.reads.size()) != leaf.reads.size() ||
          lists[1].count.value_or(leaf.writes.size()) != leaf.writes.size() ||
          lists[0].count.has_value() != lists[1].count.has_value()) {
        run_.log_gaps.emplace_back("the log has lost some of a leaf's operands", key.Name());
      }
    }
  }

 private:
  // A leaf's reads or writes. A second count begins another launch, which is only compared.
  struct OperandList {
    std::optional<uint64_t> count;
    std::optional<size_t> next_repeated;
  };

  void AddGap(const char* kind) {
    run_.log_gaps.emplace_back(kind, absl::StrCat(source_->name(), ":", line_));
  }

  [[noreturn]] void Reject(const Term& term, const char* expected) const {
    source_->Reject(line_, "expected ", expected, ", not ", Excerpt(term.text));
  }

  const Term& Argument(const Term& term, size_t index) const {
    if (index >= term.arguments.size()) Reject(term, "more arguments");
    return term.arguments[index];
  }

  // An argument that must be `word{...}`.
  const Term& Argument(const Term& term, size_t index, const char* word) const {
    const Term& argument = Argument(term, index);
    if (argument.word != word) Reject(argument, word);
    return argument;
  }

  // The items of `word{[...]}`.
  const std::vector<Term>& Items(const Term& term) const {
    const Term& list = Argument(term, 0);
    if (!list.word.empty()) Reject(list, "a list");
    return list.arguments;
  }

  int64_t Number(const Term& term, size_t skipped = 0) const {
    const std::optional<int64_t> number = ParseSigned(term.text.substr(skipped));
    if (!number) Reject(term, "a number");
    return *number;
  }

  std::optional<int64_t> NumberIfKnown(const Term& term) const {
    return term.text == "_" ? std::nullopt : std::optional(Number(term));
  }

  uint32_t Count(const Term& term, size_t skipped = 0) const {
    const int64_t number = Number(term, skipped);
    if (number < 0 || number > INT32_MAX) Reject(term, "a number from 0 to 2147483647");
    return number;
  }

  pypto::Range RangeOf(const Term& term) const {
    const std::optional<uint64_t> begin = ParseUnsigned(Argument(term, 0).text);
    const std::optional<uint64_t> end = ParseUnsigned(Argument(term, 1).text);
    if (!begin || !end) Reject(term, "addresses");
    return {*begin, *end};
  }

  // Nothing if one of the fields that identify the task is "_".
  std::optional<LeafKey> KeyOf(const Term& uid, std::initializer_list<size_t> fields) const {
    std::array<uint32_t, 3> values{};
    uint32_t* value = values.data();
    for (const size_t field : fields) {
      if (Argument(uid, field).text == "_") return std::nullopt;
      *value++ = Count(Argument(uid, field));
    }
    return LeafKey{values[0], values[1], values[2]};
  }

  RootTask& RootOf(const LeafKey& key, const Term& uid) {
    RootTask& root = run_.Root(key);
    if (const std::optional<int64_t> index = NumberIfKnown(Argument(uid, 2))) root.root = index;
    return root;
  }

  void OnRecord(const Term& record) {
    const bool of_thread = record.word == "CtrlEvent" || record.word == "ScheEvent";
    if (!of_thread && record.word != "LEvent" && record.word != "REvent" && record.word != "DEvent")
      return run_.launch.events.push_back(EventOf(record));
    const Term& subject = Argument(record, 0);
    const Term& action = Argument(record, 1);
    std::optional<LeafKey> key;
    if (record.word == "LEvent") {
      key = KeyOf(Argument(record, 0, "LUid"), {0, 1, 3});
      if (key) return OnLeaf(*key, subject, action);
      if (action.word == "LActIncast" || action.word == "LActOutcast")
        AddGap("an operand in the log names no leaf");
    } else if (record.word == "REvent") {
      key = KeyOf(Argument(record, 0, "RUid"), {0, 1});
      if (key) return OnRoot(*key, subject, action);
    } else if (record.word == "DEvent") {
      key = KeyOf(Argument(record, 0, "DUid"), {0});
      if (key) return run_.launch.device_tasks[key->device_task].events.push_back(EventOf(action));
    }
    Event& event = run_.launch.events.emplace_back(EventOf(action));
    if (of_thread) event.thread = NumberIfKnown(subject);
  }

  void OnLeaf(const LeafKey& key, const Term& uid, const Term& action) {
    LeafTask& leaf = RootOf(key, uid).leaves[key.call];
    if (const std::optional<int64_t> kernel = NumberIfKnown(Argument(uid, 4))) leaf.kernel = kernel;
    const std::string_view word = action.word;
    const bool writes = word.starts_with("LActOutcast");
    if (word == "LActStart") {
      leaf.start_core = NumberIfKnown(Argument(action, 0));
    } else if (word == "LActFinish") {
      leaf.finish_core = NumberIfKnown(Argument(action, 0));
    } else if (word == "coa") {
      if (!leaf.coa.empty()) return;
      for (const Term& item : Items(action)) {
        const bool is_expression = item.text.starts_with('?');
        leaf.coa.push_back({Number(item, is_expression ? 1 : 0), is_expression});
      }
    } else if (word == "LActIncastCount" || word == "LActOutcastCount") {
      OperandList& list = lists_[key][writes];
      const uint32_t count = Count(Argument(action, 0));
      if (list.count) list.next_repeated = 0;
      if (!list.count) list.count = count;
      if (list.count != count) AddGap(kSeveralLaunches);
    } else if (word == "LActIncast" || word == "LActOutcast") {
      AddOperand(action, lists_[key][writes], writes ? leaf.writes : leaf.reads);
    } else {
      leaf.events.push_back(EventOf(action));
      if (word != "succ") AddGap("a leaf has a record of an unknown kind, which may be an access");
    }
  }

  void AddOperand(const Term& action, OperandList& list, std::vector<Operand>& operands) {
    Operand operand{.tensor = RangeOf(Argument(action, 2, "range"))};
    const auto read = [&](const Term& term, std::vector<uint64_t>& values) {
      for (const Term& item : Items(term)) {
        values.push_back(Number(item));
        operand.concrete &= Number(item) >= 0;  // The printer cuts numbers to 32 bits.
      }
    };
    read(Argument(action, 0, "shape"), operand.shape);
    read(Argument(action, 1, "offset"), operand.offset);
    if (operand.shape.size() != operand.offset.size())
      Reject(action, "a shape and an offset of one length");
    if (!list.next_repeated) return operands.push_back(std::move(operand));
    const size_t index = (*list.next_repeated)++;
    if (index >= operands.size() || operands[index] != operand) AddGap(kSeveralLaunches);
  }

  void OnRoot(const LeafKey& key, const Term& uid, const Term& action) {
    const std::string_view word = action.word;
    // These two come before the instance has its final position, so they create nothing.
    if (word == "RActDup") {
      const std::string_view name = Argument(Argument(action, 0, "name"), 0).text;
      if (!name.starts_with('"')) Reject(action, "a name in quotes");
      if (const std::optional<int64_t> root = NumberIfKnown(Argument(uid, 2)))
        names_[root] = name.substr(1, name.size() - 2);
      return;
    }
    if (word == "expr") {
      std::vector<int64_t>& expr = exprs_[{key.device_task, key.instance}] = {};
      for (const Term& item : Items(action)) expr.push_back(Number(item));
      return;
    }
    RootTask& root = RootOf(key, uid);
    pypto::Table<pypto::Range>& casts = word.starts_with("RActOut") ? root.outcasts : root.incasts;
    if (word == "RActWorkspace") {
      root.workspace = RangeOf(Argument(action, 0, "range"));
    } else if (word == "RActIncastCount" || word == "RActOutcastCount") {
      casts.count = Count(Argument(action, 0));
    } else if (word == "RActIncast" || word == "RActOutcast") {
      Enter(casts, Count(Argument(Argument(action, 0), 0)), RangeOf(Argument(action, 1, "range")));
    } else if (word == "RActRawTensorCount") {
      root.raw_tensors.count = Count(Argument(action, 0));
    } else if (word == "RActRawTensor") {
      const Term& description = Argument(action, 1, "rawDesc");
      const auto field = [&](size_t index) { return Number(Argument(description, index)); };
      Enter(root.raw_tensors, Count(Argument(action, 0), 1), {field(0), field(1), field(2)});
    } else {
      root.events.push_back(EventOf(action));
    }
  }

  template <class T>
  static void Enter(pypto::Table<T>& table, uint64_t index, T entry) {
    table.count = std::max(table.count, index + 1);
    table.entries[index] = entry;
  }

  // "key=5", or "key 5".
  static std::optional<uint64_t> ValueOf(const Event& event, const std::string& key) {
    for (size_t i = 0; i < event.arguments.size(); ++i) {
      const std::string_view argument = event.arguments[i];
      if (argument.starts_with(key + "=")) return ParseUnsigned(argument.substr(key.size() + 1));
      if (argument == key && i + 1 < event.arguments.size())
        return ParseUnsigned(event.arguments[i + 1]);
    }
    return std::nullopt;
  }

  void OnDotted(const Term& record) {
    constexpr uint64_t kTaskMask = (1 << 26) - 1;  // The hardware keeps flags above it.
    Event event = EventOf(record);
    const bool of_device_task = record.word.starts_with("dtask.");
    uint64_t number = ValueOf(event, "dtaskId").value_or(UINT64_MAX);
    if (number > UINT32_MAX && of_device_task) number = ValueOf(event, "taskId").value_or(number);
    const std::optional<uint64_t> task = ValueOf(event, "task");
    std::vector<Event>* events = &run_.launch.events;
    if (number <= UINT32_MAX && of_device_task) {
      events = &run_.launch.device_tasks[number].events;
    } else if (number <= UINT32_MAX && task && record.word.starts_with("ltask.")) {
      const auto id = static_cast<uint32_t>(*task & kTaskMask);
      events = &run_.Leaf({static_cast<uint32_t>(number), id >> 16, id & UINT16_MAX}).events;
    }
    events->push_back(std::move(event));
  }

  static constexpr const char* kSeveralLaunches =
      "the log covers launches whose operands differ, and only the first is checked";

  PyptoRun& run_;
  const Source* source_ = nullptr;
  size_t line_ = 0;
  std::map<LeafKey, std::array<OperandList, 2>> lists_;  // Reads, then writes.
  std::map<std::pair<uint32_t, uint32_t>, std::vector<int64_t>> exprs_;
  std::map<std::optional<int64_t>, std::string> names_;  // By compiled root.
};

}  // namespace

void ReadPyptoLogs(std::span<const Source* const> logs, PyptoRun& run) {
  LogReader reader(run);
  for (const Source* log : logs) reader.Read(*log);
  reader.Finish();
}

}  // namespace racecheck::trace

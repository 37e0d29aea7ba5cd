#include "tests/oracle/oracle.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tests/oracle/finding.h"
#include "tests/oracle/job.h"
#include "tests/oracle/order.h"
#include "tests/oracle/validate.h"
#include "trace/trace.pb.h"

namespace racecheck::oracle {
namespace {

using v1::Access;
using Offset = __int128;
// A process's addresses, one of its buffers that has no place, or a shared object.
using Space = std::tuple<const v1::Trace*, const v1::Buffer*, std::string>;

// An access, of a task that is not stuck, that touches something.
struct Touch {
  size_t task = 0;
  const Access* access = nullptr;
  const v1::Buffer* buffer = nullptr;
  Space space;
  std::vector<Offset> bytes;  // In the space, sorted.
  bool leaves_buffer = false;

  bool Has(Offset byte) const { return std::ranges::binary_search(bytes, byte); }
  bool writes() const { return access->mode() != Access::READ; }
  bool atomic() const { return access->mode() == Access::ATOMIC; }
  bool exact() const { return !access->approximate(); }
};

std::vector<Offset> ListBytes(const Access& access) {
  std::vector<Offset> bytes(access.size());
  std::iota(bytes.begin(), bytes.end(), Offset{access.offset()});
  for (int d = 0; d < access.count_size(); ++d) {
    std::vector<Offset> rows;
    for (const Offset byte : bytes) {
      for (Offset i = 0; i < access.count(d); ++i) rows.push_back(byte + i * access.stride(d));
    }
    bytes = std::move(rows);
  }
  std::ranges::sort(bytes);
  return bytes;
}

Touch MakeTouch(const v1::Trace& file, size_t task, const Access& access) {
  Touch touch{.task = task,
              .access = &access,
              .buffer = Find(file.buffer(), access.buffer()),
              .space = {&file, nullptr, ""},
              .bytes = ListBytes(access)};
  if (touch.buffer == nullptr) return touch;
  const v1::Buffer& buffer = *touch.buffer;
  const auto outside = [&](Offset byte) { return byte < 0 || byte >= buffer.size(); };
  if (access.approximate()) std::erase_if(touch.bytes, outside);
  touch.leaves_buffer = std::ranges::any_of(touch.bytes, outside);
  for (Offset& byte : touch.bytes) byte += buffer.address() + buffer.shared().offset();
  if (buffer.has_shared()) {
    touch.space = {nullptr, nullptr, buffer.shared().key()};
  } else if (!buffer.has_address()) {
    touch.space = {&file, &buffer, ""};
  }
  return touch;
}

template <typename Value, typename... Choices>
bool IsOneOf(Value value, Choices... choices) {
  return ((value == choices) || ...);
}

bool IsFloat(v1::DataType type) {
  return IsOneOf(type, v1::F16, v1::BF16, v1::F32, v1::F64, v1::F8_E4M3, v1::F8_E5M2);
}

bool IsInteger(v1::DataType type) {
  return IsOneOf(type, v1::I8, v1::U8, v1::I32, v1::U32, v1::I64, v1::U64);
}

bool Commute(const v1::Atomic& a, const v1::Atomic& b) {
  if (a.returns() || b.returns() || a.op() != b.op() || a.type() != b.type()) return false;
  if (IsOneOf(a.op(), v1::ADD, v1::MUL)) return IsInteger(a.type());
  return IsOneOf(a.op(), v1::MIN, v1::MAX, v1::AND, v1::OR, v1::XOR) &&
         a.type() != v1::DATA_TYPE_UNSPECIFIED;
}

bool HaveOneScope(const v1::Atomic& a, const v1::Atomic& b) {
  return a.has_device() == b.has_device() && a.device() == b.device();
}

bool IsHostAccess(const Task& task) {
  return task.op->site() != 0 && Find(task.file->site(), task.op->site())->host_access();
}

bool AreOneKernel(const Task& a, const Task& b) {
  const auto launch_of = [](const Task& task) { return task.launch ? task.root + 1 : 0; };
  return a.op->part_of() != 0 && a.op->part_of() == b.op->part_of() && a.file == b.file &&
         launch_of(a) == launch_of(b);
}

bool Maps(const v1::Trace& file, const v1::Buffer* buffer) {
  if (buffer == nullptr || !buffer->has_shared()) return false;
  return std::ranges::any_of(file.buffer(), [&](const v1::Buffer& own) {
    return own.has_shared() && own.shared().key() == buffer->shared().key();
  });
}

Severity ErrorIf(bool certain) { return certain ? Severity::kError : Severity::kWarning; }

class Oracle {
 public:
  Oracle(const Job& job, Counting counting)
      : job_(job), tasks_(Expand(job)), order_(FindOrder(job, tasks_, counting, witnesses_)) {
    for (size_t task = 0; task < tasks_.size(); ++task) {
      if (order_.stuck[task]) continue;
      live_.push_back(task);
      for (const Access& access : *tasks_[task].accesses) {
        Touch touch = MakeTouch(*tasks_[task].file, task, access);
        if (!touch.bytes.empty()) touches_.push_back(std::move(touch));
      }
    }
    for (size_t i = 0; i < touches_.size(); ++i) {
      CheckAlone(touches_[i]);
      CheckLifetime(touches_[i]);
      CheckInitialized(touches_[i]);
      CheckFresh(touches_[i]);
      for (size_t j = 0; j < i; ++j) CheckRace(touches_[j], touches_[i]);
    }
    CheckOpaque();
    CheckLayers();
  }

  std::multiset<Finding> Findings() const { return witnesses_.Findings(); }
  const std::vector<Culprits>& culprits() const { return culprits_; }

 private:
  std::string Site(size_t task) const { return SiteOf(tasks_[task]); }

  void Report(const char* kind, Severity severity, const Touch& touch) {
    witnesses_.Add(kind, severity, {Site(touch.task)});
    culprits_.push_back({touch.access, touch.access});
  }

  void Report(const char* kind, const Touch& a, const Touch& b) {
    witnesses_.Add(kind, ErrorIf(a.exact() && b.exact()), {Site(a.task), Site(b.task)});
    culprits_.push_back({a.access, b.access});
  }

  void CheckRace(const Touch& a, const Touch& b) {
    if (!order_.Unordered(a.task, b.task) || a.space != b.space ||
        std::ranges::none_of(a.bytes, [&](Offset byte) { return b.Has(byte); })) {
      return;
    }
    if (IsHostAccess(tasks_[a.task]) && IsHostAccess(tasks_[b.task])) return;
    if (AreOneKernel(tasks_[a.task], tasks_[b.task])) return;
    if (a.atomic() && b.atomic() && HaveOneScope(a.access->atomic(), b.access->atomic())) {
      if (!Commute(a.access->atomic(), b.access->atomic())) Report("atomic-order", a, b);
    } else if (a.writes() || b.writes()) {
      Report(a.writes() && b.writes() ? "write-write" : "read-write", a, b);
    }
  }

  void CheckAlone(const Touch& touch) {
    if (touch.leaves_buffer) Report("out-of-bounds", Severity::kError, touch);
    const v1::Atomic& atomic = touch.access->atomic();
    if (touch.atomic() && atomic.op() == v1::ADD && IsFloat(atomic.type()) &&
        atomic.addends() >= 3) {
      Report("atomic-order", Severity::kWarning, touch);
    }
  }

  void CheckLifetime(const Touch& touch) {
    if (touch.buffer == nullptr) return;
    for (const size_t other : live_) {
      if (other == touch.task || tasks_[other].file != tasks_[touch.task].file) continue;
      const v1::Op& op = *tasks_[other].op;
      const bool late = op.free() == touch.buffer->id() && !order_.Precedes(touch.task, other);
      const bool early = op.alloc() == touch.buffer->id() && !order_.Precedes(other, touch.task);
      if (!late && !early) continue;
      witnesses_.Add(late ? "use-after-free" : "use-before-alloc", ErrorIf(touch.exact()),
                     {Site(touch.task), Site(other)});
      culprits_.push_back({touch.access, touch.access});
    }
  }

  std::vector<const Touch*> WritesBefore(const Touch& read, Offset byte) const {
    std::vector<const Touch*> writes;
    for (const Touch& write : touches_) {
      if (write.writes() && order_.Precedes(write.task, read.task) && write.space == read.space &&
          write.Has(byte)) {
        writes.push_back(&write);
      }
    }
    return writes;
  }

  void CheckInitialized(const Touch& read) {
    if (read.writes() || !read.exact() || !read.buffer || !read.buffer->uninitialized()) return;
    const auto written = [&](Offset byte) {
      return std::ranges::count(WritesBefore(read, byte), read.buffer, &Touch::buffer) > 0;
    };
    if (std::ranges::all_of(read.bytes, written)) return;
    const bool certain = std::ranges::none_of(live_, [&](size_t task) {
      return tasks_[task].op->opaque() && order_.Precedes(task, read.task) && Reaches(task, read);
    });
    Report("uninitialized-read", ErrorIf(certain), read);
  }

  void CheckFresh(const Touch& read) {
    if (read.writes() || !read.exact() || read.access->tag() == 0) return;
    for (const Offset byte : read.bytes) {
      const std::vector<const Touch*> writes = WritesBefore(read, byte);
      for (const Touch* write : writes) {
        const auto hides = [&](const Touch* other) {
          return order_.Precedes(write->task, other->task);
        };
        if (!IsOneOf(write->access->tag(), 0U, read.access->tag()) &&
            std::ranges::none_of(writes, hides)) {
          Report("stale-read", *write, read);
        }
      }
    }
  }

  // Whether the task's process can address the bytes.
  bool Reaches(size_t task, const Touch& touch) const {
    return tasks_[task].file == tasks_[touch.task].file || Maps(*tasks_[task].file, touch.buffer);
  }

  bool ShareMemory(size_t a, size_t b) const {
    const auto is_shared = [&](const v1::Buffer& buffer) { return Maps(*tasks_[a].file, &buffer); };
    return tasks_[a].file == tasks_[b].file ||
           std::ranges::any_of(tasks_[b].file->buffer(), is_shared);
  }

  void CheckOpaque() {
    for (const size_t task : live_) {
      const auto may_conflict = [&](size_t other) {
        const auto is_met = [&](const Touch& touch) {
          return touch.task == other && Reaches(task, touch);
        };
        return order_.Unordered(task, other) &&
               ((tasks_[other].op->opaque() && ShareMemory(task, other)) ||
                std::ranges::any_of(touches_, is_met));
      };
      if (tasks_[task].op->opaque() && std::ranges::any_of(live_, may_conflict)) {
        witnesses_.Add("unchecked", Severity::kWarning, {Site(task)});
      }
    }
  }

  using Owners = std::map<uint32_t, std::set<uint32_t>>;  // The devices of each planned layer.

  Owners CheckPlan(const v1::LayerPlan& plan) {
    Owners owners;
    uint32_t next = 0;
    bool sound = true;
    for (const v1::LayerPlan::Stage& stage : plan.stage()) {
      if (stage.begin() == stage.end()) continue;
      sound = sound && stage.begin() == next && stage.begin() < stage.end();
      next = stage.end();
      for (uint32_t layer = stage.begin(); layer < std::min(next, plan.layer_count()); ++layer) {
        owners[layer].insert(stage.device().begin(), stage.device().end());
      }
    }
    if (!sound || next != plan.layer_count()) witnesses_.Add("layer-plan", Severity::kError);
    return owners;
  }

  void CheckLayers() {
    std::set<Owners> plans;
    for (const v1::Trace& file : job_) {
      for (const v1::LayerPlan& plan : file.layer_plan()) plans.insert(CheckPlan(plan));
    }
    if (plans.empty()) return;
    if (plans.size() > 1) witnesses_.Add("layer-plan", Severity::kError);
    std::set<uint32_t> planned;
    for (const Owners& plan : plans) {
      for (const auto& [layer, devices] : plan) planned.insert(layer);
    }
    CheckPlacement();
    std::map<uint64_t, std::vector<size_t>> steps;
    for (size_t index = 0; index < tasks_.size(); ++index) {
      const Task& task = tasks_[index];
      if (task.step && task.op->has_layer()) steps[*task.step].push_back(index);
    }
    if (!IsComplete(job_)) return;
    for (const auto& [step, layered] : steps) CheckStep(planned, layered);
  }

  // A stage gives its layers to its devices even where it runs past the plan's count.
  bool Misplaced(uint32_t layer, uint32_t device) const {
    const auto gives = [&](const v1::LayerPlan::Stage& stage) {
      return stage.begin() <= layer && layer < stage.end() &&
             std::ranges::count(stage.device(), device) > 0;
    };
    for (const v1::Trace& file : job_) {
      for (const v1::LayerPlan& plan : file.layer_plan()) {
        if (std::ranges::any_of(plan.stage(), gives)) return false;
      }
    }
    return true;
  }

  void CheckPlacement() {
    for (const size_t index : live_) {
      const Task& task = tasks_[index];
      if (task.op->has_layer() && task.device && Misplaced(task.op->layer(), *task.device)) {
        witnesses_.Add("layer-placement", Severity::kError, {Site(index)});
      }
    }
    for (const v1::Trace& file : job_) {
      for (const v1::Buffer& buffer : file.buffer()) {
        if (buffer.has_layer() && buffer.has_device() &&
            Misplaced(buffer.layer(), buffer.device())) {
          witnesses_.Add("layer-placement", Severity::kError);
        }
      }
    }
  }

  void CheckStep(const std::set<uint32_t>& planned, const std::vector<size_t>& layered) {
    std::set<uint32_t> sound_layers;
    for (const size_t task : layered) {
      if (order_.stuck[task]) return;
      const uint32_t layer = tasks_[task].op->layer();
      const auto feeds = [&](size_t other) {
        return tasks_[other].op->layer() == layer - 1 && order_.Precedes(other, task);
      };
      if (layer == 0 || !planned.contains(layer - 1) || std::ranges::any_of(layered, feeds)) {
        sound_layers.insert(layer);
      }
    }
    if (!std::ranges::includes(sound_layers, planned))
      witnesses_.Add("layer-order", Severity::kError);
  }

  const Job& job_;
  Witnesses witnesses_;
  std::vector<Task> tasks_;
  Order order_;
  std::vector<size_t> live_;  // The tasks that are not stuck.
  std::vector<Touch> touches_;
  std::vector<Culprits> culprits_;
};

// An error that observed order removes, or makes a warning, is a warning.
std::multiset<Finding> WeighedFindings(const Job& job, const Flags& flags) {
  std::multiset<Finding> plain = Oracle(job, {.incidental = !flags.strict}).Findings();
  const auto is_observed = [](const Task& task) { return task.op->observed(); };
  if (std::ranges::none_of(Expand(job), is_observed)) return plain;
  const std::multiset<Finding> observed =
      Oracle(job, {.incidental = !flags.strict, .observed = true}).Findings();
  std::multiset<Finding> weighed;
  for (Finding finding : plain) {
    if (!observed.contains(finding)) finding.severity = "warning";
    weighed.insert(finding);
  }
  return weighed;
}

bool LeavesDoubt(const Finding& warning) {
  const bool is_within_one_op = warning.kind == "atomic-order" && warning.sites.size() == 1;
  return warning.kind != "unrecorded-event" && !is_within_one_op;
}

}  // namespace

std::vector<const v1::Op*> FindTangledWaits(const Job& job) {
  const std::vector<Task> tasks = Expand(job);
  std::vector<const v1::Op*> waits;
  if (std::ranges::none_of(tasks, [](const Task& task) { return task.op->observed(); })) return {};
  Witnesses unused;
  for (const size_t task : FindOrder(job, tasks, {.observed = true}, unused).tangled) {
    waits.push_back(tasks[task].op);
  }
  return waits;
}

absl::StatusOr<Judgement> Judge(const Job& job, const Flags& flags) {
  if (absl::Status status = Validate(job); !status.ok()) return status;
  Judgement judgement{.verdict = "clean", .findings = WeighedFindings(job, flags)};
  const auto fails = [&](const Finding& f) {
    return flags.fail_on_warning || f.severity == "error";
  };
  if (std::ranges::any_of(judgement.findings, fails)) {
    judgement.verdict = "findings";
  } else if (Expand(job).empty() || !IsComplete(job) ||
             std::ranges::any_of(judgement.findings, LeavesDoubt)) {
    judgement.verdict = "incomplete";
  }
  return judgement;
}

std::vector<Culprits> FindCulprits(const Job& job, const Flags& flags) {
  return Oracle(job, {.incidental = !flags.strict, .observed = true}).culprits();
}

}  // namespace racecheck::oracle

// A kernel is a plain struct of arguments with two methods: Declare() lists what it touches, and
// RunOnCpu() computes it. A Launch holds both behind one type. A device executes the phases
// and barriers that it records, from the same list, so a trace cannot drift from what ran.
//
// A kernel whose workgroups wait for each other has three methods in place of RunOnCpu:
// Workgroups() counts them, DeclareWorkgroup(w) lists one's steps, and RunStep(w, step, local)
// computes a step. The kernel itself never touches a flag: the executor sets and awaits the ones
// that it declares. Their bytes are among its accesses, like all others that a launch touches.
#pragma once

#include <any>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/matrix.h"

namespace racecheck::kernels {

struct Access {
  enum class Mode : uint8_t { kRead, kWrite, kReadWrite, kAtomicAdd, kFlag };

  static Access Read(const char* role, const Matrix& at) { return {Mode::kRead, role, at}; }
  static Access Write(const char* role, const Matrix& at) { return {Mode::kWrite, role, at}; }
  static Access Update(const char* role, const Matrix& at) { return {Mode::kReadWrite, role, at}; }
  // Reads some of these bytes; which ones depends on data.
  static Access Gather(const char* role, const Matrix& at) { return {Mode::kRead, role, at, true}; }
  // Sums `addends` values into each element, counting the one it starts with.
  static Access AtomicAdd(const char* role, const Matrix& at, int addends) {
    return {Mode::kAtomicAdd, role, at, false, addends};
  }
  // Sets, polls or clears these flags, atomically. Others may do so at the same time.
  static Access Flag(const char* role, const Matrix& at) { return {Mode::kFlag, role, at}; }

  bool operator==(const Access&) const = default;
  Access Tagged(uint64_t version) const {
    Access tagged = *this;
    tagged.tag = version;
    return tagged;
  }

  Mode mode;
  const char* role;  // What the bytes are to the kernel: "query", "state", ...
  Matrix region;
  bool approximate = false;
  int addends = 0;
  uint64_t tag = 0;  // Which version of the bytes a write leaves, or a read expects. 0: any.
};

// Holds workgroup w of each party's launch until workgroup w of all of them has arrived. Barriers
// pair up by their order alone, whatever their names.
struct Barrier {
  // Adds the flags that these workgroups of this rank touch.
  void AppendAccesses(int first_workgroup, int workgroups, std::vector<Access>& accesses) const {
    for (int peer = 0; peer < parties; ++peer) {
      const Matrix rows = mailboxes[peer].Rows(first_workgroup, workgroups);
      accesses.push_back(
          Access::Flag("mailbox", peer == rank ? rows.Cols(0, parties) : rows.Cols(rank, 1)));
    }
  }

  const char* name;
  std::string_view group;   // Names the parties.
  const Matrix* mailboxes;  // Each party's: a row of `parties` flags for each workgroup.
  int parties;
  int rank;
};

enum class CollectiveKind : uint8_t { kAllReduce, kAllGather, kReduceScatter };
enum class ReduceOp : uint8_t { kSum, kMax };

// What all the ranks of a group must agree on.
struct CollectiveCall {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  std::string_view group;
  int ranks = 0;
  int rank = 0;
  int64_t count = 0;
  DType type = DType::kF32;
  ReduceOp op = ReduceOp::kSum;

  bool operator==(const CollectiveCall&) const = default;
};

// The part of a kernel up to its next barrier across devices. Most kernels are one phase.
struct Phase {
  const char* name;
  std::vector<Access> accesses;
  std::optional<Barrier> then;
};

struct Declaration {
  std::vector<Phase> phases;
  std::string config;  // The choices that fix the rounding, where there is any choice.
  std::optional<CollectiveCall> collective;
};

// The declaration of a kernel with no barrier.
inline Declaration OnePhase(const char* name, std::vector<Access> accesses,
                            std::string config = "") {
  Declaration declaration{.config = std::move(config)};
  declaration.phases.push_back({name, std::move(accesses)});
  return declaration;
}

// A flag is one kI32 in device memory, which is 0 between uses.
struct FlagWait {
  Matrix flag;
  bool clear = true;  // Resets it once seen, ready for its next use.
};

// A stretch of one workgroup. In order: it waits, touches memory, posts, and meets other ranks.
struct Step {
  const char* name;
  std::optional<FlagWait> wait;
  std::vector<Access> accesses;
  std::optional<Matrix> post;  // A flag to set.
  std::optional<Barrier> then;
};

// A workgroup's registers: empty at its first step, and kept until its last.
using LocalMemory = std::vector<float>;

template <typename T>
concept PlainKernel = requires(const T& kernel) {
  kernel.Declare().phases;
  kernel.RunOnCpu();
};

template <typename T>
concept WorkgroupKernel = requires(const T& kernel, LocalMemory& local) {
  kernel.Declare().phases;
  kernel.Workgroups();
  kernel.DeclareWorkgroup(0).front().accesses;
  kernel.RunStep(0, 0, local);
};

template <typename T>
concept Kernel = PlainKernel<T> || WorkgroupKernel<T>;

// Never changes, and its copies share one declaration.
class Launch {
 public:
  template <Kernel K>
  explicit Launch(const K& kernel)
      : shared_(std::make_shared<const Shared>(Shared{kernel.Declare(), kernel})),
        methods_(&kMethods<K>) {
    if constexpr (WorkgroupKernel<K>) workgroups_ = static_cast<int>(kernel.Workgroups());
  }

  const Declaration& declaration() const { return shared_->declaration; }

  // None for a plain kernel, which has only RunOnCpu.
  std::optional<int> workgroups() const { return workgroups_; }
  std::vector<Step> DeclareWorkgroup(int workgroup) const {
    return methods_->declare_workgroup(shared_->arguments, workgroup);
  }
  void RunStep(int workgroup, int step, LocalMemory& local) const {
    methods_->run_step(shared_->arguments, workgroup, step, local);
  }
  void RunOnCpu() const { methods_->run_on_cpu(shared_->arguments); }

  // The arguments if this launches a K, else null: how a GPU back end picks its own code.
  template <Kernel K>
  const K* As() const {
    return std::any_cast<K>(&shared_->arguments);
  }

 private:
  struct Shared {
    Declaration declaration;
    std::any arguments;
  };

  struct Methods {
    void (*run_on_cpu)(const std::any&);
    std::vector<Step> (*declare_workgroup)(const std::any&, int);
    void (*run_step)(const std::any&, int, int, LocalMemory&);
  };

  template <Kernel K>
  static constexpr Methods kMethods = [] {
    Methods methods{};
    if constexpr (WorkgroupKernel<K>) {
      methods.declare_workgroup = [](const std::any& kernel, int workgroup) {
        return std::any_cast<K>(&kernel)->DeclareWorkgroup(workgroup);
      };
      methods.run_step = [](const std::any& kernel, int workgroup, int step, LocalMemory& local) {
        std::any_cast<K>(&kernel)->RunStep(workgroup, step, local);
      };
    } else {
      methods.run_on_cpu = [](const std::any& kernel) { std::any_cast<K>(&kernel)->RunOnCpu(); };
    }
    return methods;
  }();

  std::shared_ptr<const Shared> shared_;
  const Methods* methods_;
  std::optional<int> workgroups_;
};

}  // namespace racecheck::kernels

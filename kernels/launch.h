// A kernel is a plain struct of arguments with two methods: Declare() lists what it touches, and
// RunOnCpu(phase) computes it. A Launch holds both behind one type. A device executes the phases
// and barriers that it records, from the same list, so a trace cannot drift from what ran.
#pragma once

#include <any>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/matrix.h"

namespace racecheck::kernels {

struct Access {
  enum class Mode : uint8_t { kRead, kWrite, kReadWrite, kAtomicAdd };

  static Access Read(const char* role, const Matrix& at) { return {Mode::kRead, role, at}; }
  static Access Write(const char* role, const Matrix& at) { return {Mode::kWrite, role, at}; }
  static Access Update(const char* role, const Matrix& at) { return {Mode::kReadWrite, role, at}; }
  // Reads some of these bytes; which ones depends on data.
  static Access Gather(const char* role, const Matrix& at) { return {Mode::kRead, role, at, true}; }
  // Sums `addends` values into each element, counting the one it starts with.
  static Access AtomicAdd(const char* role, const Matrix& at, int addends) {
    return {Mode::kAtomicAdd, role, at, false, addends};
  }

  Mode mode;
  const char* role;  // What the bytes are to the kernel: "query", "state", ...
  Matrix region;
  bool approximate = false;
  int addends = 0;
};

// Holds each of `parties` launches until all have arrived. Rounds of one key count up from 0.
struct Barrier {
  std::string key;
  uint64_t round = 0;
  int parties = 0;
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
};

// The declaration of a kernel with no barrier.
inline Declaration OnePhase(const char* name, std::vector<Access> accesses,
                            std::string config = "") {
  Declaration declaration{.config = std::move(config)};
  declaration.phases.push_back({name, std::move(accesses)});
  return declaration;
}

template <typename T>
concept Kernel = requires(const T& kernel) {
  kernel.Declare().phases;
  kernel.RunOnCpu(0);
};

class Launch {
 public:
  template <Kernel K>
  explicit Launch(const K& kernel)
      : declaration_(kernel.Declare()),
        arguments_(kernel),
        run_on_cpu_([](const std::any& arguments, int phase) {
          std::any_cast<K>(&arguments)->RunOnCpu(phase);
        }) {}

  const Declaration& declaration() const { return declaration_; }
  void RunOnCpu(int phase) const { run_on_cpu_(arguments_, phase); }

  // The arguments if this launches a K, else null: how a GPU back end picks its own code.
  template <Kernel K>
  const K* As() const {
    return std::any_cast<K>(&arguments_);
  }

 private:
  Declaration declaration_;
  std::any arguments_;
  void (*run_on_cpu_)(const std::any&, int);
};

}  // namespace racecheck::kernels

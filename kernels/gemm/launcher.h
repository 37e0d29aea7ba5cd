// out = in * weight', where a weight's rows are outputs, as checkpoints store them. The launcher
// checks a config against the operands and turns it into launches that do just what it says. Each
// workgroup declares its own tiles, partials and flags, from the same schedule that it computes by.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/gemm/config.h"
#include "kernels/gemm/product.h"
#include "kernels/gemm/schedule.h"
#include "kernels/launch.h"

namespace racecheck::kernels::gemm {

// Nothing that is written may overlap anything else.
struct Operands {
  Matrix in;                // [m, k], kF32.
  Matrix weight;            // [n, k], any floating-point type.
  Matrix out;               // [m, n], kF32.
  bool accumulate = false;  // Add to `out`.
  Matrix workspace;         // One row of at least WorkspaceFloats(config) kF32.
  Matrix flags;             // One row of at least FlagCount(config) kI32, 0 before and after.
};

Problem ProblemOf(const Operands& operands);

// A bug in stream-K's hand-over, made on purpose.
enum class Mistake : uint8_t {
  kNone,
  kStaleFlags,    // No flag is cleared, so the next launch does not wait for its partials.
  kFlagsNeverSet  // The workgroups that await them never finish.
};

struct LaunchOptions {
  // How many workgroups the device keeps resident. The CPU executor keeps them all.
  int64_t slots = std::numeric_limits<int64_t>::max();
  Isa isa = BestIsa();
  Mistake mistake = Mistake::kNone;
  const char* device = nullptr;  // Names the arithmetic in a trace, if it is not that of `isa`.
};

class Gemm;

// What to launch, in order on one stream: one kernel, or two for split-K. Refuses a config that is
// invalid, lacks workspace or flags, or can deadlock on the slots, and a mistake that it cannot
// make.
absl::StatusOr<std::vector<Gemm>> Prepare(const Operands& operands, const Config& config,
                                          const LaunchOptions& options = {});

class Gemm {
 public:
  enum class Pass : uint8_t {
    kZero,      // Clears the output for atomic additions. A workgroup for each tile.
    kMultiply,  // The config's workgroups.
    kReduce,    // Adds split-K's partials in order. A workgroup for each tile.
  };

  Pass pass() const { return pass_; }
  const Operands& operands() const { return operands_; }
  const Config& config() const { return config_; }
  const LaunchOptions& options() const { return options_; }

  Declaration Declare() const;
  int Workgroups() const;
  std::vector<Step> DeclareWorkgroup(int position) const;
  void RunStep(int position, int step, LocalMemory& local) const;

 private:
  struct Task;

  friend absl::StatusOr<std::vector<Gemm>> Prepare(const Operands&, const Config&,
                                                   const LaunchOptions&);
  Gemm(Pass pass, const Operands& operands, const Config& config, const LaunchOptions& options);

  int StepCount(int position) const;
  Task TaskAt(int position, int step) const;
  Task MultiplyTask(int64_t id, const Piece& piece) const;
  Step DeclareTask(const Task& task) const;
  void AppendStreamedPartials(std::vector<Access>& accesses) const;

  int64_t Split() const { return schedule_.tiling().Split(config_.workgroups); }
  // The part of an [m, n] matrix that a tile covers.
  Matrix TileOf(const Matrix& whole, int64_t tile) const;
  // Split-K's workspace: each slice's [m, n] result, one under another.
  Matrix Slices() const;
  // Where workgroup `id` leaves its share of a tile.
  Matrix PartialOf(int64_t id, int64_t tile) const;
  Matrix FlagOf(int64_t id) const { return operands_.flags.Rows(0, 1).Cols(id, 1); }
  Access OutputAccess(const Matrix& region, int64_t atomic_slices) const;

  Pass pass_;
  Operands operands_;
  Config config_;
  LaunchOptions options_;
  Schedule schedule_;
};

}  // namespace racecheck::kernels::gemm

// What the selector knows of a device: how much runs at once, and how fast it computes and loads.
// Counts and sizes are the makers' public figures. Rates and overheads are rough: they order the
// candidates for one problem, and do not predict a running time.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/gemm/config.h"

namespace racecheck::kernels::gemm {

// One matrix unit multiplies m x n x k in this many cycles.
struct Instruction {
  int m = 1;
  int n = 1;
  int k = 1;
  double cycles = 1;
};

// A level of the memory system. All compute units share its rate.
struct MemoryLevel {
  int64_t size_bytes = 0;  // 0 if the device has no such cache.
  double terabytes_per_second = 0;
};

struct Hardware {
  enum class Kind : uint8_t { kGpu, kCpu };

  std::string_view name;
  Kind kind = Kind::kGpu;
  int compute_units = 1;
  int chiplets = 1;           // Workgroup p runs on chiplet p mod this.
  int64_t on_chip_bytes = 0;  // What one workgroup can hold of A and B.
  double clock_ghz = 1;
  // A GPU's kernels take this tile with m and n doubled up to four times, and k up to three.
  Tile smallest_tile = {16, 16, 32};

  int matrix_units = 1;  // In each compute unit.
  Instruction half;      // For inputs of up to two bytes.
  Instruction single;

  MemoryLevel l2;  // The size is one chiplet's.
  MemoryLevel last_level;
  double dram_terabytes_per_second = 1;
  double bandwidth_share = 1;  // The part of any level's rate that one compute unit can draw.

  double launch_cycles = 0;
  double dispatch_cycles = 0;   // For each further compute unit that a launch wakes.
  double iteration_cycles = 0;  // For each turn of the K loop.
  double flag_cycles = 0;       // To hand a partial tile from one workgroup to another.
};

Hardware Gfx942();
Hardware Gfx950();
Hardware H100();
// No real device: one so small that it splits K in a toy model as a GPU does in a real one.
Hardware Mini();
// A compute unit is a thread. The figures are those of a typical x86 server core and are not
// probed, so that a choice, and the rounding that follows from it, is the same on every machine.
Hardware HostCpu(int threads);

// "gfx942", "gfx950", "h100", "mini" or "cpu", which has `threads` compute units.
absl::StatusOr<Hardware> HardwareNamed(std::string_view name, int threads);

// How many compute units a launch gets under a budget. Zero or less asks for all.
int UsableUnits(const Hardware& hardware, int budget);

}  // namespace racecheck::kernels::gemm

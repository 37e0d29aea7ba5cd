#include "kernels/gemm/hardware.h"

#include <algorithm>
#include <string>

namespace racecheck::kernels::gemm {
namespace {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = kKiB * kKiB;

}  // namespace

Hardware Gfx942() {
  return {.name = "gfx942",
          .compute_units = 304,
          .chiplets = 8,
          .on_chip_bytes = 64 * kKiB,
          .clock_ghz = 2.1,
          .matrix_units = 4,
          .half = {16, 16, 16, 16},
          .single = {16, 16, 4, 32},
          .l2 = {4 * kMiB, 17},
          .last_level = {256 * kMiB, 7.31},
          .dram_terabytes_per_second = 4,
          .bandwidth_share = 0.015,
          .launch_cycles = 9900,
          .iteration_cycles = 500,
          .flag_cycles = 1000};
}

Hardware Gfx950() {
  Hardware hardware = Gfx942();
  hardware.name = "gfx950";
  hardware.compute_units = 256;
  hardware.on_chip_bytes = 160 * kKiB;
  hardware.clock_ghz = 2.4;
  hardware.half = {16, 16, 32, 16};
  hardware.last_level.terabytes_per_second = 8.53;
  hardware.dram_terabytes_per_second = 6;
  hardware.bandwidth_share = 0.007;
  return hardware;
}

Hardware H100() {
  return {.name = "h100",
          .compute_units = 132,
          .on_chip_bytes = 227 * kKiB,
          .clock_ghz = 1.83,
          .matrix_units = 4,
          .half = {16, 8, 16, 4},
          .single = {8, 4, 1, 1},  // Tensor cores have no exact fp32: this is a warp's FMA.
          .l2 = {50 * kMiB, 5.5},
          .dram_terabytes_per_second = 3.35,
          .bandwidth_share = 0.02,
          .launch_cycles = 9900,
          .iteration_cycles = 500,
          .flag_cycles = 1000};
}

Hardware Mini() {
  const Instruction one_row = {1, 16, 1, 4};
  return {.name = "mini",
          .compute_units = 8,
          .on_chip_bytes = kKiB,
          .smallest_tile = {1, 16, 4},
          .half = one_row,
          .single = one_row,
          .l2 = {0, 1},  // No cache, and so no stagger.
          .launch_cycles = 100,
          .iteration_cycles = 2,
          .flag_cycles = 20};
}

Hardware HostCpu(int threads) {
  const Instruction vector_fma = {1, 1, 16, 1};
  return {.name = "cpu",
          .kind = Hardware::Kind::kCpu,
          .compute_units = std::max(1, threads),
          .on_chip_bytes = kMiB,
          .clock_ghz = 3,
          .half = vector_fma,
          .single = vector_fma,
          .l2 = {32 * kMiB, 0.4},  // The first cache that the cores share.
          .dram_terabytes_per_second = 0.16,
          .bandwidth_share = 0.125,
          .launch_cycles = 1000,
          .dispatch_cycles = 6000,
          .iteration_cycles = 20,
          .flag_cycles = 3000};
}

absl::StatusOr<Hardware> HardwareNamed(std::string_view name, int threads) {
  for (const Hardware& hardware : {HostCpu(threads), Gfx942(), Gfx950(), H100(), Mini()}) {
    if (hardware.name == name) return hardware;
  }
  return absl::InvalidArgumentError("unknown hardware '" + std::string(name) +
                                    "': choose cpu, gfx942, gfx950, h100 or mini");
}

int UsableUnits(const Hardware& hardware, int budget) {
  return budget > 0 ? std::min(budget, hardware.compute_units) : hardware.compute_units;
}

}  // namespace racecheck::kernels::gemm

#include "kernels/gemm/config.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/str_cat.h"

namespace racecheck::kernels::gemm {
namespace {

constexpr int64_t kLongestSide = int64_t{1} << 24;
constexpr double kMostProducts = 0x1p60;
constexpr int kLongestTileSide = 1 << 14;
constexpr int kLargestStaggerShift = 5;

// The finaliser of SplitMix64.
uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

}  // namespace

absl::Status Validate(const Problem& problem) {
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(
        absl::StrCat("GEMM ", problem.m, "x", problem.n, "x", problem.k, ": ", why));
  };
  const auto [least, most] = std::minmax({problem.m, problem.n, problem.k, problem.batch});
  if (least < 1 || most > kLongestSide) {
    return refuse(absl::StrCat("M, N, K and the batch must each be 1 to ", kLongestSide));
  }
  if (1.0 * problem.m * problem.n * problem.k * problem.batch > kMostProducts) {
    return refuse("it has more than 2^60 products");
  }
  if (std::min(problem.a_bytes, problem.b_bytes) < 1 ||
      std::max(problem.a_bytes, problem.b_bytes) > 8) {
    return refuse("an element must have 1 to 8 bytes");
  }
  return absl::OkStatus();
}

absl::Status Validate(const Problem& problem, const Config& config) {
  if (absl::Status status = Validate(problem); !status.ok()) return status;
  const auto refuse = [&](const auto&... why) {
    return absl::InvalidArgumentError(absl::StrCat("GEMM ", ToString(config), ": ", why...));
  };
  const auto [least, most] = std::minmax({config.tile.m, config.tile.n, config.tile.k});
  if (least < 1 || most > kLongestTileSide) {
    return refuse("each side of a tile must be 1 to ", kLongestTileSide);
  }
  const Tiling tiling(problem, config.tile);
  if (config.workgroups < 1 || config.workgroups > tiling.tiles * tiling.iterations) {
    return refuse("there must be 1 to ", tiling.tiles * tiling.iterations,
                  " workgroups, so that each has an iteration");
  }
  if (config.reduction == Reduction::kNone && tiling.SharesTiles(config.workgroups)) {
    return refuse("workgroups share some of the ", tiling.tiles, " tiles, which takes a reduction");
  }
  const bool splits_evenly =
      config.reduction == Reduction::kParallel || config.reduction == Reduction::kAtomic;
  if (splits_evenly && config.workgroups % tiling.tiles != 0) {
    return refuse("split-K needs the same number of workgroups for each of the ", tiling.tiles,
                  " tiles");
  }
  if (config.mapping.chunk < 0 || config.mapping.xcc < 0 || config.mapping.wgm == 0) {
    return refuse("a mapping's chunk and xcc cannot be negative, nor its wgm 0");
  }
  if (config.stagger.count < 0 || config.stagger.shift < 0 ||
      config.stagger.shift > kLargestStaggerShift) {
    return refuse("a stagger's count cannot be negative, and its shift must be 0 to ",
                  kLargestStaggerShift);
  }
  return absl::OkStatus();
}

uint64_t Hash(const Config& config) {
  uint64_t hash = 0;
  for (const int64_t field : std::initializer_list<int64_t>{
           config.tile.m, config.tile.n, config.tile.k, config.workgroups,
           static_cast<int64_t>(config.reduction), config.mapping.chunk, config.mapping.xcc,
           config.mapping.wgm, config.stagger.count, config.stagger.shift,
           static_cast<int64_t>(config.stagger.axis)}) {
    hash = Mix(hash + 0x9E3779B97F4A7C15 + field);
  }
  return std::max<uint64_t>(hash, 1);
}

std::string ToString(const Tile& tile) { return absl::StrCat(tile.m, "x", tile.n, "x", tile.k); }

const char* ToString(Reduction reduction) {
  switch (reduction) {
    case Reduction::kNone:
      return "whole-tiles";
    case Reduction::kParallel:
      return "split-k";
    case Reduction::kFixup:
      return "stream-k";
    case Reduction::kAtomic:
      return "atomic";
  }
  return "";
}

std::string ToString(const Mapping& mapping) {
  return absl::StrCat(mapping.chunk, ",", mapping.xcc, ",", mapping.wgm);
}

std::string ToString(const Stagger& stagger) {
  if (stagger.count == 0) return "off";
  return absl::StrCat(stagger.count, "<<", stagger.shift,
                      stagger.axis == Stagger::Axis::kRow ? "/row" : "/column");
}

std::string ToString(const Config& config) {
  return absl::StrCat(ToString(config.reduction), " tile=", ToString(config.tile),
                      " workgroups=", config.workgroups, " mapping=", ToString(config.mapping),
                      " stagger=", ToString(config.stagger));
}

int64_t WorkspaceFloats(const Config& config) {
  const bool stores_partials =
      config.reduction == Reduction::kParallel || config.reduction == Reduction::kFixup;
  return stores_partials ? config.workgroups * config.tile.m * config.tile.n : 0;
}

int64_t FlagCount(const Config& config) {
  return config.reduction == Reduction::kFixup ? config.workgroups : 0;
}

}  // namespace racecheck::kernels::gemm

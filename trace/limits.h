// What the reader accepts. Each limit is far above real use; a trace past one is refused by name.
#pragma once

#include <cstddef>
#include <cstdint>

namespace racecheck::trace {

inline constexpr uint32_t kFormatVersion = 3;

// One top-level field, such as an op or a whole graph, once decompressed.
inline constexpr size_t kMaxRecordBytes = size_t{256} << 20;
inline constexpr int kMaxZstdWindowLog = 27;

inline constexpr size_t kMaxDimensions = 64;
// Of one op: its accesses, the accesses of its patches, its patches, its collective calls.
inline constexpr size_t kMaxListLength = size_t{1} << 22;
inline constexpr int kMaxGraphNesting = 64;
inline constexpr uint64_t kMaxOpsPerLaunch = uint64_t{1} << 24;  // Counting nested launches.
inline constexpr size_t kMaxLiveQueues = size_t{1} << 20;
inline constexpr uint32_t kMaxProcesses = uint32_t{1} << 20;
inline constexpr uint32_t kMaxRanks = uint32_t{1} << 20;
inline constexpr uint32_t kMaxLayers = uint32_t{1} << 20;
inline constexpr uint32_t kMaxAtomicDevices = 1'000'000;  // Bounds `Atomic.device`.

}  // namespace racecheck::trace

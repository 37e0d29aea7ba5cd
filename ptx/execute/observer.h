// Checks and records one host thread's accesses to global memory, for one launch.
//
// Memory is cut into chunks of 64 KiB, and each kind of access has a bit for each byte of a chunk.
// A window is a part of a chunk that is known to be fit for one kind, so most accesses cost a
// look-up in a small table, a comparison and a few bits.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ptx/execute/device.h"
#include "ptx/execute/program.h"
#include "ptx/execute/races/watch.h"
#include "ptx/execute/shape.h"

namespace racecheck::execute {

inline constexpr uint64_t kChunkBytes = 1 << 16;

struct Bitmap {
  // Of an aligned access of up to 32 bytes, by its address.
  static uint64_t BitsOf(uint64_t address, uint32_t size) {
    return ((uint64_t{1} << size) - 1) << address % 64;
  }
  uint64_t& WordOf(uint64_t address) { return words[address % kChunkBytes / 64]; }

  // The bytes must be in its chunk.
  void Set(uint64_t address, uint64_t size) {
    uint64_t* word = &WordOf(address);
    uint64_t bits = ~uint64_t{0} << address % 64;
    for (size += address % 64; size > 64; size -= 64) {
      *word++ |= bits;
      bits = ~uint64_t{0};
    }
    *word |= bits & ~uint64_t{0} >> (64 - size);
  }

  // The bytes of a compact shape, whose lowest is at `address`.
  void Set(uint64_t address, const Shape& shape) {
    uint64_t* const first = &WordOf(address);
    const uint64_t shift = address % 64;
    uint64_t carried = 0;
    for (uint64_t i = 0; 64 * i < shift + shape.span; ++i) {
      first[i] |= shape.bits[i] << shift | carried;
      carried = shape.bits[i] >> 1 >> (63 - shift);
    }
  }

  std::array<uint64_t, kChunkBytes / 64> words = {};
};

struct Window {
  bool Holds(uint64_t address, uint64_t size) const {
    return address >= begin && address < end && size <= end - address;
  }

  uint64_t begin = 0;
  uint64_t end = 0;
  Bitmap* bitmap = nullptr;
  uint32_t kind = 0;
  bool is_closed = false;   // It must be read by Device::Peek.
  bool is_watched = false;  // Its accesses may race. Those of memory that is only read cannot.
};

class Observer {
 public:
  enum class Verdict : uint8_t { kFit, kStray, kUnknown };

  Observer(const Program& program, const Grid& grid);

  // Where the window of that address is, if it has one. `kind` is in Program::access_kinds.
  Window& WindowFor(uint32_t kind, uint64_t address) {
    // Tensors often lie a power of two apart, and a kernel walks them in step.
    const uint64_t hash = address / kChunkBytes * 0x9e3779b97f4a7c15 >> 56;
    return windows_[(hash + kind * 67) % windows_.size()];
  }
  // The shape that the kernel's access of that number had last, unless another has taken its place.
  // A warp at the end of a row has fewer lanes, and so its own, which would evict that of the rest.
  Shape& ShapeFor(uint32_t access, Mask active) {
    return shapes_[(2 * access + (active != kAllLanes)) % shapes_.size()];
  }
  // Makes that window hold the byte at `address`, if it is fit.
  Verdict Admit(uint32_t kind, uint64_t address);
  // Memory may have been freed or closed since the windows were made.
  void ForgetWindows() { windows_ = {}; }

  // One more value goes into the element at `address`.
  void CountAddend(uint32_t kind, uint64_t address);
  // Only one of each op is kept: the first of the lowest block.
  bool WantsStrayOf(const Op* op, const std::array<uint32_t, 3>& block) const;
  void AddStray(const Op* op, Stray stray) { strays_[op] = std::move(stray); }

  // Takes over what others have seen of other blocks, and finds the races between them all.
  void Merge(std::span<Observer* const> others);
  // Whether it has read an allocation unwatched, and has also written to that.
  bool HasMissedReads() const;
  std::vector<Touched> FoldAll();
  std::vector<Stray> AllStrays() const;

  Watch watch;
  std::string printed;
  CacheLine peeked = {};  // The last bytes from a closed window.
  // For each lane, a place for an access that cannot use the memory itself.
  std::array<CacheLine, kLanes> scratch;

 private:
  // By the address of the chunk.
  using Chunks = std::map<uint64_t, std::unique_ptr<Bitmap>>;
  struct Seen {
    Chunks chunks;
    std::array<Chunks, 2> summed;  // The elements that have had one addend, and two.
    uint32_t addends = 0;
  };

  static Bitmap& BitmapAt(Chunks& chunks, uint64_t address);
  bool MayWrite(const Extent& extent) const;
  // Adds the chunks in which one writes a byte that the other touches.
  void FindContested(const Observer& other, std::set<uint64_t>& chunks) const;
  void Merge(Observer& other);

  const Program& program_;
  Device& device_;
  const Range workspace_;
  std::array<Window, 256> windows_;
  std::array<Shape, 128> shapes_;
  std::vector<Seen> seen_ = std::vector<Seen>(program_.access_kinds.size());
  Chunks unrecorded_;
  std::vector<Extent> writable_;  // Where the pointers lead through which the kernel may write.
  std::set<uint64_t> unwatched_;  // Allocations, as is the next.
  std::set<uint64_t> written_;
  std::set<uint64_t> chunks_;  // Of any kind, if the kernel has flags.
  std::map<const Op*, Stray> strays_;
};

}  // namespace racecheck::execute

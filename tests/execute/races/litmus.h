// A litmus program: a few warps that access a few words, with no branches but spin loops.
#pragma once

#include <cstdint>
#include <vector>

namespace racecheck::litmus {

enum class Scope : uint8_t { kBlock, kCluster, kDevice, kSystem };

struct Op {
  enum class Kind : uint8_t {
    kLoad,
    kSpin,  // It loads until the low byte has reached `value`.
    kStore,
    kExchange,
    kAdd,
    kReduce,  // An addition that returns nothing.
    kFence,
    kBlockBarrier,
    kEnd,  // The warp has ended, where it would have come to a block's barrier.
    kNamedArrive,
    kNamedSync,
    kClusterArrive,
    kClusterWait,
  };
  enum class Strength : uint8_t { kPlain, kVolatile, kScoped };

  bool is_access() const { return kind < Kind::kFence; }
  bool is_barrier() const { return kind > Kind::kFence; }
  bool is_strong() const { return strength != Strength::kPlain; }
  bool reads() const { return is_access() && kind != Kind::kStore; }
  bool writes() const { return is_access() && kind >= Kind::kStore; }

  Kind kind = Kind::kLoad;
  int warp = 0;  // In the grid.
  int word = 0;
  // What a write stores or adds. Its low byte is 1 and the rest is random, so the low byte counts
  // additions, and the whole value tells which write a read saw.
  uint32_t value = 0;
  Strength strength = Strength::kPlain;
  Scope scope = Scope::kSystem;
  bool acquires = false;
  bool releases = false;
  int meeting = 0;   // Ops with the same one meet at a barrier.
  int spelling = 0;  // It chooses among instructions that mean the same.
};

struct Litmus {
  static constexpr int kGlobal = -1;

  int BlockOf(int warp) const { return warp / warps_per_block; }
  int ClusterOf(int warp) const { return BlockOf(warp) / blocks_per_cluster; }
  int warps() const { return blocks * warps_per_block; }
  // The narrowest scope of either that includes the other.
  Scope ScopeBetween(int a, int b) const {
    if (BlockOf(a) == BlockOf(b)) return Scope::kBlock;
    return ClusterOf(a) == ClusterOf(b) ? Scope::kCluster : Scope::kDevice;
  }

  int blocks = 1;
  int warps_per_block = 1;
  int blocks_per_cluster = 1;
  int lanes = 1;           // Each has its own copy of every word, and all do the same.
  std::vector<int> homes;  // For each word, the block whose shared memory has it, or kGlobal.
  std::vector<Op> ops;     // In an order in which they could run, so every wait can end.
};

// For each op, the values that it read. Those of a spin loop are the different ones, in order.
using Readings = std::vector<std::vector<uint32_t>>;

}  // namespace racecheck::litmus

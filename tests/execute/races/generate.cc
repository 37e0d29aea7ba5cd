#include "tests/execute/races/generate.h"

#include <algorithm>
#include <map>
#include <set>

#include "tests/oracle/random.h"

namespace racecheck::litmus {
namespace {

using Kind = Op::Kind;
using Strength = Op::Strength;

constexpr size_t kEnoughOps = 48;
constexpr int kNamedBarriers = 15;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {
    litmus_.blocks = random_.Between(2, 4);
    litmus_.warps_per_block = random_.Between(1, 3);
    if (random_.Percent(40)) {
      litmus_.blocks_per_cluster = litmus_.blocks == 4 ? random_.OneOf({2, 2, 4}) : litmus_.blocks;
    }
    litmus_.lanes = random_.OneOf({1, 1, 5, 32});
    sloppiness_ = random_.OneOf({0, 3, 8, 15, 30});
    noise_ = random_.OneOf({0, 10, 40});
  }

  Litmus Generate() {
    const int words = random_.Between(1, 3);
    for (int word = 0; word < words; ++word) {
      litmus_.homes.push_back(random_.Percent(35) ? random_.Below(litmus_.blocks)
                                                  : Litmus::kGlobal);
    }
    for (int left = random_.Between(3, 8); left > 0 && litmus_.ops.size() < kEnoughOps; --left) {
      AccessData(random_.Below(words));
    }
    for (int warp = 0; warp < litmus_.warps(); ++warp) {
      FinishClusterBarrier(warp);
      if (litmus_.blocks_per_cluster == 1 && random_.Percent(30)) EndEarly(warp);
    }
    return litmus_;
  }

 private:
  bool Slips() { return random_.Percent(sloppiness_); }

  // A random warp within that scope of `warp`.
  int Near(int warp, Scope scope) {
    for (;;) {
      const int other = random_.Below(litmus_.warps());
      if (litmus_.ScopeBetween(warp, other) <= scope) return other;
    }
  }

  int UserOf(int word) {
    const int home = litmus_.homes[word];
    if (home == Litmus::kGlobal) return Near(0, Scope::kDevice);
    return Near(home * litmus_.warps_per_block, Scope::kCluster);
  }

  Scope AtLeast(Scope needed) {
    return static_cast<Scope>(random_.Between(Slips() ? 0 : static_cast<int>(needed), 3));
  }

  Op Plain(Kind kind, int warp, int word) {
    return {.kind = kind,
            .warp = warp,
            .word = word,
            .value = static_cast<uint32_t>(random_.Next() << 8 | 1),
            .spelling = random_.Below(6)};
  }

  Op Relaxed(Kind kind, int warp, int word, Scope needed) {
    Op op = Plain(kind, warp, word);
    op.strength = Strength::kScoped;
    op.scope = AtLeast(needed);
    return op;
  }

  // With any order that it can have.
  Op Strong(Kind kind, int warp, int word, Scope needed) {
    Op op = Relaxed(kind, warp, word, needed);
    op.acquires = op.reads() && kind != Kind::kReduce && random_.Percent(30);
    op.releases = op.writes() && random_.Percent(30);
    return op;
  }

  void Add(Op op) {
    const bool may_be_volatile = op.strength == Strength::kScoped && op.reads() != op.writes() &&
                                 !op.acquires && !op.releases;
    if (may_be_volatile && random_.Percent(30)) {
      op.strength = Strength::kVolatile;
      op.scope = Scope::kSystem;
    }
    litmus_.ops.push_back(op);
  }

  void Fence(int warp, Scope needed, bool Op::* half) {
    Op fence = Relaxed(Kind::kFence, warp, 0, needed);
    fence.acquires = random_.Percent(80);
    fence.releases = !fence.acquires || random_.Percent(80);
    if (!Slips()) fence.*half = true;
    Add(fence);
  }

  void AccessData(int word) {
    const int warp = UserOf(word);
    const Op access = random_.Percent(75)
                          ? Plain(random_.OneOf({Kind::kLoad, Kind::kStore}), warp, word)
                          : Strong(random_.OneOf({Kind::kLoad, Kind::kStore, Kind::kExchange}),
                                   warp, word, Scope::kBlock);
    std::set<int>& readers = readers_[word];
    std::set<int> earlier = access.writes() ? readers : std::set<int>();
    if (writers_.contains(word)) earlier.insert(writers_[word]);
    // A wait for the data itself is ordered after it by observation alone.
    if (writers_.contains(word) && random_.Percent(10)) Add(Spin(warp, word, 1, Scope::kDevice));
    for (const int other : earlier) {
      if (other != warp && !Slips()) Connect(other, warp);
    }
    Add(access);
    if (access.writes()) {
      writers_[word] = warp;
      readers.clear();
    } else {
      readers.insert(warp);
    }
  }

  void Connect(int from, int to) {
    if (from == to) return;
    const Scope scope = litmus_.ScopeBetween(from, to);
    if (litmus_.ops.size() < kEnoughOps && random_.Percent(15)) {
      const int relay = Near(from, Scope::kDevice);
      Connect(from, relay);
      Connect(relay, to);
    } else if (scope <= Scope::kCluster && random_.Percent(40)) {
      Barrier(from, to);
    } else {
      Flag(from, to);
    }
  }

  void Barrier(int from, int to) {
    const int meeting = ++meetings_;
    const bool is_in_block = litmus_.BlockOf(from) == litmus_.BlockOf(to);
    if (is_in_block && from != to && meeting <= kNamedBarriers && random_.Percent(25)) {
      if (Slips()) std::swap(from, to);
      Add({.kind = Kind::kNamedArrive, .warp = from, .meeting = meeting});
      Add({.kind = Kind::kNamedSync, .warp = to, .meeting = meeting});
      return;
    }
    const Scope scope = is_in_block ? Scope::kBlock : Scope::kCluster;
    std::vector<int> members;
    for (int warp = 0; warp < litmus_.warps(); ++warp) {
      if (litmus_.ScopeBetween(from, warp) <= scope) members.push_back(warp);
    }
    for (const int warp : members) {
      if (is_in_block) {
        Add({.kind = Kind::kBlockBarrier, .warp = warp, .meeting = meeting});
        continue;
      }
      FinishClusterBarrier(warp);
      Add({.kind = Kind::kClusterArrive, .warp = warp, .meeting = meeting});
      unfinished_[warp] = meeting;
    }
    if (!is_in_block && !Slips()) FinishClusterBarrier(to);
  }

  void FinishClusterBarrier(int warp) {
    if (!unfinished_.contains(warp)) return;
    Add({.kind = Kind::kClusterWait, .warp = warp, .meeting = unfinished_[warp]});
    unfinished_.erase(warp);
  }

  // The warp leaves out the barriers after which it does nothing.
  void EndEarly(int warp) {
    for (auto op = litmus_.ops.rbegin(); op != litmus_.ops.rend(); ++op) {
      if (op->warp != warp) continue;
      if (op->kind != Kind::kBlockBarrier) return;
      op->kind = Kind::kEnd;
    }
  }

  Op Spin(int warp, int word, int count, Scope needed) {
    Op spin = Relaxed(Kind::kSpin, warp, word, needed);
    spin.value = count;
    return spin;
  }

  // Who sets or reads the flag for a warp that fences.
  int DeputyOf(int warp) {
    if (!random_.Percent(25)) return warp;
    return Near(warp, random_.Percent(20) ? Scope::kCluster : Scope::kBlock);
  }

  void Flag(int from, int to) {
    const int setter = DeputyOf(from);
    const int reader = DeputyOf(to);
    const Scope scope =
        std::max({litmus_.ScopeBetween(from, to), litmus_.ScopeBetween(from, setter),
                  litmus_.ScopeBetween(reader, to)});
    const int word = static_cast<int>(litmus_.homes.size());
    const bool is_shared = scope <= Scope::kCluster && random_.Percent(40);
    litmus_.homes.push_back(is_shared ? litmus_.BlockOf(Near(from, scope)) : Litmus::kGlobal);

    const bool counts = random_.Percent(40);
    int additions = 1;
    if (counts && random_.Percent(30)) {
      Add(Strong(Kind::kAdd, Near(from, scope), word, scope));
      ++additions;
    }
    const Kind kind = counts ? random_.OneOf({Kind::kAdd, Kind::kReduce})
                             : random_.OneOf({Kind::kStore, Kind::kStore, Kind::kExchange});
    Release(from, Relaxed(kind, setter, word, scope), scope);
    for (; counts && random_.Percent(40); ++additions) {
      Add(Strong(Kind::kAdd, random_.Percent(30) ? reader : UserOf(word), word, scope));
    }
    while (random_.Percent(noise_)) Disturb(word, counts, scope);
    Acquire(Spin(reader, word, Slips() ? 1 : additions, scope), to, scope);
  }

  void Release(int from, Op write, Scope scope) {
    const bool is_fenced = write.warp != from || random_.Percent(50);
    const bool fences_first = random_.Percent(60);
    if (is_fenced && fences_first && !Slips()) Fence(from, scope, &Op::releases);
    if (write.warp != from && !Slips()) Barrier(from, write.warp);
    if (is_fenced && !fences_first && !Slips()) Fence(write.warp, scope, &Op::releases);
    write.releases = !is_fenced && !Slips();
    if (write.kind == Kind::kStore && !write.releases && Slips()) write.strength = Strength::kPlain;
    Add(write);
    if (write.kind == Kind::kStore && random_.Percent(noise_)) {
      Add(Relaxed(Kind::kStore, write.warp, write.word, scope));
    }
  }

  void Acquire(Op spin, int to, Scope scope) {
    const bool is_fenced = spin.warp != to || random_.Percent(50);
    const bool fences_first = random_.Percent(40);
    const bool loads_again = !is_fenced && random_.Percent(20);
    spin.acquires = !is_fenced && !loads_again && !Slips();
    Add(spin);
    if (loads_again) {
      Op load = Relaxed(Kind::kLoad, to, spin.word, scope);
      load.acquires = true;
      Add(load);
    }
    if (is_fenced && fences_first && !Slips()) Fence(spin.warp, scope, &Op::acquires);
    if (spin.warp != to && !Slips()) Barrier(spin.warp, to);
    if (is_fenced && !fences_first && !Slips()) Fence(to, scope, &Op::acquires);
  }

  // An op that no connection needs, though it may make or break one.
  void Disturb(int word, bool counts, Scope scope) {
    const int warp = UserOf(word);
    if (random_.Percent(30)) {
      Fence(warp, Scope::kBlock, &Op::acquires);
    } else if (Slips()) {
      Add(Plain(Kind::kLoad, warp, word));
    } else if (counts) {
      Add(Strong(random_.OneOf({Kind::kLoad, Kind::kAdd}), warp, word, scope));
    } else {
      Add(Strong(random_.OneOf({Kind::kLoad, Kind::kStore, Kind::kExchange}), warp, word, scope));
    }
  }

  oracle::Random random_;
  Litmus litmus_;
  int sloppiness_ = 0;  // Both are in percent.
  int noise_ = 0;
  int meetings_ = 0;
  std::map<int, int> writers_;            // The last warp to write each word.
  std::map<int, std::set<int>> readers_;  // Those that have read it since.
  std::map<int, int> unfinished_;         // The cluster's barrier that a warp has yet to wait at.
};

}  // namespace

Litmus Generate(uint64_t seed) { return Generator(seed).Generate(); }

}  // namespace racecheck::litmus

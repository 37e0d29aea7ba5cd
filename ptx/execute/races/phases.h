// Cuts a launch's footprint into phases, at the flags by which it may meet other launches or the
// host.
//
// A segment is what one warp does between two changes of its order. Segments that follow the same
// flags of others, and precede the same flags of its own, are one phase. An all-reduce has these:
//
//   phase                     follows            precedes
//   write the peer's inbox                       its flag 1 and its flag 2
//   read its own inbox        the peer's flag 1  its flag 2
//   write the result          the peer's flag 2
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "ptx/execute/device.h"
#include "ptx/execute/program.h"
#include "ptx/execute/races/flags.h"

namespace racecheck::execute {

// The place of a warp at an op.
using Locator = std::function<Position(uint32_t block, uint32_t warp, uint32_t op)>;

class Phases {
 public:
  Phases(const Program& program, Device& device) : program_(program), device_(device) {}

  // A launch with too many flags or scattered accesses is not cut. It still tells of its writes.
  bool is_cut() const { return is_cut_; }
  bool tells_of_writes() const;

  // These bracket a strong access, and the calls of Read and Write for it.
  void Lock();
  void Unlock() { device_.UnlockFlags(); }

  void Record(const Viewpoint& view, Time now, const Op* op, uint32_t kind, Range bytes);
  void Read(const Viewpoint& view, const FlagAccess& access);
  // It records the access too. `published` may be null unless the launch is cut.
  void Write(const Viewpoint& view, Time now, const Op* op, uint32_t kind, const FlagAccess& access,
             Publication* published);

  std::optional<Choreography> Finish(const Locator& locate);

 private:
  struct Segment {
    uint32_t block = 0;
    uint8_t warp = 0;
    Time time = 0;
    Epoch epoch = 0;
    Clock ordered;
    Clock reached;
    ByScope observed;              // For volatile data, which needs no fence after its flag.
    std::optional<uint32_t> post;  // It is that write of a flag, and nothing else.
  };
  struct Piece {
    Range bytes;
    uint32_t segment = 0;
    uint32_t op = 0;
    uint32_t kind = 0;
  };
  // What the launch has seen at one address.
  struct Polled {
    uint64_t value = 0;
    bool has_ever_changed = false;
    Clock unknown_writer;  // Its wait for the value, if no kernel has written that.
  };
  // What tells one phase from another, for a segment's reads or for its writes.
  struct Ties {
    auto operator<=>(const Ties&) const = default;

    std::vector<uint32_t> waits;
    std::vector<std::pair<uint32_t, FlagStrength>> posts;
    bool lacks_release = false;
  };

  uint32_t AddSegment(const Viewpoint& view, Time now);
  void Await(Knowledge& known, const FlagAccess& access, const FlagWrite& write);
  // For a write that is no strong access. Unless the read `is_wait`, it only happens to follow
  // that.
  void AwaitWholeWork(Knowledge& known, const FlagWrite& write, bool is_wait);
  Clock ClockOf(const Wait& wait);
  void Abandon();
  // By segment, its reads' and then its writes'. Empty if there would be too many.
  std::vector<Ties> FindTies() const;
  std::vector<Touched> Fold(std::vector<Piece> pieces) const;

  const Program& program_;
  Device& device_;
  bool is_cut_ = true;
  uint32_t writes_ = 0;
  uint64_t locked_at_ns_ = 0;
  std::vector<Segment> segments_;
  std::vector<Piece> pieces_;
  std::vector<Wait> waits_;
  // By serial, strength and whether it is observed.
  std::map<std::tuple<uint64_t, FlagStrength, bool>, Clock> awaited_;
  std::vector<Post> posts_;
  std::vector<Publication> published_;  // By post.
  std::unordered_map<uint64_t, Polled> polled_;
  std::set<uint64_t> flags_;  // Reads of these only synchronise, and are nobody's access.
};

}  // namespace racecheck::execute

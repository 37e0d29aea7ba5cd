// The work of one launch or graph, cut into the pieces that the trace has as ops, so that each can
// be hashed, or run when a schedule says. An input is hashed just before its piece runs and an
// output just after, on the thread that runs it: hashing makes nothing wait. It reads the devices'
// memory from the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "capture/recorder/backlog.h"
#include "runtime/device/backend.h"

namespace racecheck::runtime {

// Which part of which launch an op stands for.
struct Portion {
  static constexpr int kAll = -1;

  uint32_t node = 0;
  int workgroup = kAll;
  int step = 0;  // Of the workgroup, or else a phase.
};

class Execution : public std::enable_shared_from_this<Execution> {
 public:
  struct Piece {
    Portion portion;
    // For each traced access, the start of its buffer; null if it is not to be hashed.
    std::vector<const std::byte*> buffers;
    // Where the digests go, for a piece that a stream runs. It is held until they have.
    std::shared_ptr<capture::KeptOp> op;
    capture::OpId in_graph{};
  };

  explicit Execution(GraphNodes nodes) : nodes_(std::move(nodes)), locals_(nodes_->size()) {}

  // In order of node, workgroup and step. Returns the piece's index.
  size_t Add(Piece piece);
  std::span<Piece> pieces() { return pieces_; }

  // Now, on this thread, whatever flags and barriers it has: the caller keeps their order.
  void Run(size_t piece, std::span<capture::Access> accesses);
  // Launches that do all the work on a stream, with its flags and barriers, and hash it.
  GraphNodes ForStream();

 private:
  struct Hash;
  struct ByPhase;
  struct ByStep;

  void RunPhase(const Portion& portion);

  GraphNodes nodes_;
  std::vector<Piece> pieces_;
  std::vector<std::vector<kernels::LocalMemory>> locals_;  // By node and workgroup.
};

}  // namespace racecheck::runtime

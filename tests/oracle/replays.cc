#include "tests/oracle/replays.h"

#include <string>
#include <vector>

#include "tests/oracle/random.h"
#include "trace/trace.pb.h"

namespace racecheck::oracle {
namespace {

using v1::Access;

constexpr int kMostSteps = 9;
constexpr uint64_t kRoundsPerLaunch = 8;
constexpr uint32_t kHost = 10;
constexpr uint32_t kSide = 11;

// Each rank has one of each. An alias has the address of its rank's cache.
enum Role { kWeights, kScratch, kOut, kCache, kState, kAlias, kRoles };

// What the graphs have that only later launches, or other ops, may show to be wrong.
enum class Quirk : uint8_t { kNone, kLearns, kPeeks, kWaitsTooLate, kNeedsAPost };

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  Job Run() {
    Declare();
    for (int rank = 0; rank < ranks_; ++rank) AddGraph(rank);
    const int steps = random_.Between(4, kMostSteps);
    const int faulty_step = random_.Percent(75) ? random_.Between(1, steps - 1) : -1;
    for (int step = 0; step < steps; ++step) {
      const int faulty_rank = step == faulty_step ? random_.Below(ranks_) : -1;
      for (int rank = 0; rank < ranks_; ++rank) {
        if (step < helped_steps_) Help(rank, step);
        Launch(rank, step);
        if (rank == faulty_rank) Disturb(rank, step);
      }
      if (random_.Percent(host_waits_)) JoinAll();
    }
    return {file_};
  }

 private:
  static uint64_t BufferOf(int rank, Role role) { return 1 + rank * kRoles + role; }

  static Access& Touch(auto& owner, Access::Mode mode, int rank, Role role, int offset = 0,
                       int size = 2) {
    Access& access = *owner.add_access();
    access.set_mode(mode);
    access.set_buffer(BufferOf(rank, role));
    access.set_offset(offset);
    access.set_size(size);
    return access;
  }

  void Declare() {
    const auto add_queue = [&](uint32_t id, int device) {
      file_.add_queue()->set_id(id);
      if (device >= 0) file_.mutable_queue()->rbegin()->set_device(device);
    };
    add_queue(kHost, -1);
    add_queue(kSide, 0);
    v1::LayerPlan::Stage stage;
    for (int rank = 0; rank < ranks_; ++rank) {
      add_queue(1 + rank, rank);
      stage.add_device(rank);
      for (int role = 0; role < kRoles; ++role) {
        v1::Buffer& buffer = *file_.add_buffer();
        buffer.set_id(BufferOf(rank, Role(role)));
        buffer.set_size(kMostSteps + 1);
        buffer.set_address(64 * BufferOf(rank, role == kAlias ? kCache : Role(role)));
        buffer.set_uninitialized(role != kWeights && role != kState && role != kAlias);
      }
    }
    if (!has_layers_) return;
    stage.set_end(layers_);
    file_.add_layer_plan()->set_layer_count(layers_);
    *file_.mutable_layer_plan(0)->add_stage() = stage;
  }

  // What the two ops of a layer that vary touch in that step.
  static void TouchCache(auto& append, auto& attend, int rank, int step, int layer) {
    Touch(append, Access::READ, rank, kScratch);
    Touch(append, Access::WRITE, rank, kCache, step, 1);
    Touch(append, Access::READ, rank, kState, layer, 1).set_tag(step);
    Touch(append, Access::WRITE, rank, kState, layer, 1).set_tag(step + 1);
    Touch(attend, Access::READ, rank, kCache, 0, step + 1);
    Touch(attend, Access::WRITE, rank, kScratch, 2);
  }

  void AddGraph(int rank) {
    v1::Graph& graph = *file_.add_graph();
    graph.set_id(1 + rank);
    uint64_t round = 0;
    if (quirk_ == Quirk::kWaitsTooLate) HandOverTooLate(graph, rank);
    for (int layer = 0; layer < layers_; ++layer) {
      const auto add = [&](const char* name) -> v1::Op& {
        v1::Op& op = *graph.add_op();
        op.set_id(graph.op_size());
        op.set_name(name);
        if (op.id() > 1 && !random_.Percent(lost_edges_)) op.add_after(op.id() - 1);
        if (has_layers_) op.set_layer(layer);
        return op;
      };
      const auto meet = [&] {
        if (by_signals_) {
          v1::Op& post = add("post");
          post.set_signal("barrier");
          post.set_round(round);
          v1::Op& wait = add("wait");
          wait.mutable_await()->set_key("barrier");
          wait.mutable_await()->set_count(quirk_ == Quirk::kNeedsAPost && round == 0 ? ranks_ + 1
                                                                                     : ranks_);
          wait.set_round(round++);
        }
        if (by_calls_) Call(add("reduce"), rank);
      };
      v1::Op& norm = add("norm");
      Touch(norm, Access::READ, rank, kWeights);
      Touch(norm, Access::WRITE, rank, kScratch);
      if (quirk_ == Quirk::kLearns) Touch(add("learn"), Access::WRITE, rank, kWeights);
      if (is_patched_) {
        v1::Op& append = add("append");
        appends_[rank].push_back(append.id());
        TouchCache(append, add("attend"), rank, 0, layer);
      }
      Touch(add("send"), Access::WRITE, rank, kOut);
      meet();
      Touch(add("gather"), Access::READ, by_signals_ || by_calls_ ? (rank + 1) % ranks_ : rank,
            kOut);
      if (layer + 1 < layers_ || ends_together_) meet();
    }
    if (quirk_ != Quirk::kPeeks) return;
    v1::Op& peek = *graph.add_op();
    peek.set_name("peek");
    Touch(peek, Access::READ, rank, kAlias, random_.Between(2, kMostSteps), 1);
  }

  static void HandOverTooLate(v1::Graph& graph, int rank) {
    v1::Op& use = *graph.add_op();
    use.set_id(1);
    use.set_name("hand_over");
    Touch(use, rank == 0 ? Access::WRITE : Access::READ, 0, kWeights, kMostSteps, 1);
    v1::Op& ready = *graph.add_op();
    ready.set_id(2);
    ready.set_name("ready");
    ready.add_after(1);
    rank == 0 ? ready.set_signal("ready") : ready.mutable_await()->set_key("ready");
  }

  // Makes up for the quirk of the graphs, in the first few steps.
  void Help(int rank, int step) {
    if (quirk_ == Quirk::kWaitsTooLate && rank > 0) {
      v1::Op& op = Add("help", 1 + rank);
      op.mutable_await()->set_key("ready");
      op.set_round(step * kRoundsPerLaunch);
    } else if (quirk_ == Quirk::kNeedsAPost && rank == 0) {
      v1::Op& op = Add("help", kSide);
      op.set_signal("barrier");
      op.set_round(step * kRoundsPerLaunch);
    }
  }

  void Call(v1::Op& op, int rank) const {
    v1::Collective& call = *op.mutable_collective()->add_call();
    call.set_kind(v1::Collective::ALL_REDUCE);
    call.set_communicator("world");
    call.set_ranks(ranks_);
    call.set_rank(rank);
    call.set_count(1);
  }

  v1::Op& Add(const char* name, uint32_t queue) {
    v1::Op& op = *file_.add_op();
    op.set_name(name);
    op.set_queue(queue);
    if (queue != kHost) op.set_issuer(kHost);
    return op;
  }

  void JoinAll() {
    v1::Join& join = *Add("sync", kHost).mutable_join();
    for (int rank = 0; rank < ranks_; ++rank) join.add_queue(1 + rank);
  }

  void Launch(int rank, int step) {
    v1::Op& launch = Add("launch", 1 + rank);
    launch.set_launch(1 + rank);
    launch.set_step(step);
    launch.set_round(step * kRoundsPerLaunch);
    for (int layer = 0; step > 0 && is_patched_ && layer < layers_; ++layer) {
      v1::Patch& append = *launch.add_patch();
      v1::Patch& attend = *launch.add_patch();
      append.set_op(appends_[rank][layer]);
      attend.set_op(append.op() + 1);
      TouchCache(append, attend, rank, step, layer);
    }
  }

  // Changes the launch that was just added, or adds an op beside it. Not all of it is wrong.
  void Disturb(int rank, int step) {
    v1::Op& launch = *file_.mutable_op()->rbegin();
    const auto any_access = [&](auto& owner) -> Access& {
      return Touch(owner, random_.OneOf({Access::READ, Access::WRITE}), random_.Below(ranks_),
                   Role(random_.Below(kRoles)), random_.Below(step + 2), 1);
    };
    const uint64_t any_round = launch.round() + random_.Below(4);
    const int choice = random_.Below(is_patched_ ? 16 : 11);
    if (choice < 3) {
      v1::Op& op = Add("beside", random_.OneOf<uint32_t>({kSide, kHost, 1U + rank}));
      quirk_ == Quirk::kLearns ? Touch(op, Access::READ, rank, kWeights) : any_access(op);
    } else if (choice < 5) {
      v1::Op& op = Add("midway", kSide);
      op.mutable_await()->set_key("barrier");
      op.mutable_await()->set_count(ranks_);
      op.set_round(any_round);
      any_access(op);
    } else if (choice == 5) {
      v1::Op& op = Add("stray", kSide);
      op.set_signal("barrier");
      op.set_round(any_round);
    } else if (choice == 6) {
      Call(Add("extra", 1 + rank), rank);
    } else if (choice == 7) {
      file_.mutable_op()->RemoveLast();
    } else if (choice == 8) {
      launch.set_step(step + 1);
    } else if (choice == 9) {
      random_.Percent(50) ? launch.set_queue(kSide)
                          : launch.set_round(launch.round() - kRoundsPerLaunch);
    } else if (choice == 10) {
      random_.Percent(50) ? JoinAll() : Add("unknown", kSide).set_opaque(true);
    } else {
      v1::Patch& patch = *launch.mutable_patch(random_.Below(launch.patch_size()));
      Access& access = *patch.mutable_access(random_.Below(patch.access_size()));
      if (choice == 11) access.set_tag(access.tag() + 1);
      if (choice == 12) access.set_offset(access.offset() + 1);
      if (choice == 13) patch.mutable_access()->RemoveLast();
      if (choice == 14) any_access(patch);
      if (choice == 15) launch.mutable_patch()->RemoveLast();
    }
  }

  Random random_;
  const int ranks_ = random_.OneOf({1, 2, 2, 3});
  const int layers_ = random_.Between(1, 2);
  const bool has_layers_ = random_.Percent(30);
  const bool is_patched_ = random_.Percent(80);
  const bool by_signals_ = random_.Percent(70);
  const bool by_calls_ = random_.Percent(40);
  const bool ends_together_ = random_.Percent(80);
  const int lost_edges_ = random_.OneOf({0, 0, 0, 5});
  const int host_waits_ = random_.OneOf({0, 50, 100});
  const Quirk quirk_ =
      random_.Percent(50) ? Quirk::kNone : static_cast<Quirk>(random_.Between(1, 4));
  const int helped_steps_ = random_.OneOf({2, 2, 3, kMostSteps});
  std::vector<std::vector<uint64_t>> appends_{static_cast<size_t>(ranks_)};  // Their ids, by rank.
  v1::Trace file_;
};

}  // namespace

Job Replays(uint64_t seed) { return Generator(seed).Run(); }

}  // namespace racecheck::oracle

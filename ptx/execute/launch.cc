#include "ptx/execute/launch.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <list>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "common/dcheck.h"
#include "ptx/execute/cluster.h"
#include "ptx/execute/crew.h"
#include "ptx/execute/observer.h"

namespace racecheck::execute {
namespace {

// Waking other threads costs about as much as this many steps.
constexpr uint64_t kStepsWorthSharing = 1 << 13;
constexpr uint64_t kStepsBetweenReports = 1 << 20;
// A launch that sees nothing new polls for this long, since its loop may end by itself.
constexpr uint64_t kStepsOfPolling = 1 << 12;
constexpr uint64_t kStepsOfLastChance = 1 << 23;
constexpr uint32_t kNanosecondsOfARetry = 1 << 28;  // In a last chance.
constexpr uint64_t kThreadsOfASmallGrid = 1 << 14;
constexpr uint64_t kMostThreads = 1024;
constexpr uint64_t kMostClusterBlocks = 16;
constexpr uint64_t kMostSharedBytes = 1 << 18;

// The program may have chosen another rounding, or to flush subnormal numbers.
class DefaultFloats {
 public:
  DefaultFloats() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloats() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

void Require(bool holds, const char* otherwise) {
  if (!holds) throw Stop{Ending::kUnsupported, otherwise};
}

Grid GridOf(const Program& program, const LaunchConfig& config, Device& device) {
  Grid grid = {.blocks = config.grid,
               .block = config.block,
               .cluster = config.cluster[0] != 0 ? config.cluster : program.required_cluster,
               .names_clusters = config.cluster[0] != 0 || Volume(program.required_cluster) != 1,
               .dynamic_shared_bytes = config.dynamic_shared_bytes,
               .shared_bytes = program.static_shared_bytes + config.dynamic_shared_bytes,
               .multiprocessors = config.multiprocessors,
               .seed = config.seed,
               .parameters = std::string(program.parameter_bytes, '\0'),
               .device = &device};
  if (Volume(grid.block) == 1) grid.block = program.required_block.value_or(grid.block);
  Require(
      Volume(grid.block) - 1 < kMostThreads && Volume(grid.cluster) - 1 < kMostClusterBlocks &&
          uint64_t{program.static_shared_bytes} + config.dynamic_shared_bytes <= kMostSharedBytes,
      "no GPU has room for its blocks");
  for (int axis = 0; axis < 3; ++axis) {
    if (program.blocks_are_clusters) grid.blocks[axis] *= grid.cluster[axis];
    Require(grid.blocks[axis] % grid.cluster[axis] == 0, "its clusters do not fill its grid");
    grid.clusters[axis] = grid.blocks[axis] / grid.cluster[axis];
  }
  Require(config.arguments.size() == program.parameters.size(), "its arguments are not known");
  for (size_t i = 0; i < config.arguments.size(); ++i) {
    const auto [offset, size] = program.parameters[i];
    config.arguments[i].copy(grid.parameters.data() + offset, size);
  }
  return grid;
}

}  // namespace

class Launch::Impl {
 public:
  Impl(std::shared_ptr<const Program> program, LaunchConfig config, Device& device)
      : program_(std::move(program)), config_(std::move(config)), device_(device) {}

  State Resume(bool last_chance) {
    return Guarded([&] { return Run(last_chance); });
  }

  bool Repeats() {
    return State::kWaiting == Guarded([&] {
             Recurrence recurrence;
             Recurrence::Verdict verdict = Recurrence::Verdict::kUndecided;
             while (verdict == Recurrence::Verdict::kUndecided && !RetryWaiting()) {
               verdict = recurrence.Add(Fingerprint());
             }
             return verdict == Recurrence::Verdict::kRepeats ? State::kWaiting : State::kAdvanced;
           });
  }

  const Outcome& outcome() const { return outcome_; }

 private:
  // Calls `run`, and makes the outcome if that ends the launch.
  template <typename Body>
  State Guarded(const Body& run) {
    if (has_ended_) return State::kEnded;
    const DefaultFloats floats;
    try {
      if (!observer_) Prepare();
      observer_->ForgetWindows();
      const State state = run();
      if (state != State::kEnded) return state;
      outcome_.touched = observer_->FoldAll();
    } catch (Stop& stop) {
      outcome_ = {stop.ending, std::move(stop.reason), std::move(stop.at)};
      outcome_.complaint = std::move(stop.complaint);
      outcome_.hang = std::move(stop.hang);
      // A race may be why it stopped.
      for (std::list<Cluster>* clusters : {&waiting_, &spare_}) {
        for (Cluster& cluster : *clusters) cluster.monitor.End();
      }
    }
    has_ended_ = true;
    outcome_.steps = steps_ - polling_steps_;
    if (!observer_) return State::kEnded;
    outcome_.strays = observer_->AllStrays();
    outcome_.printed = std::move(observer_->printed);
    observer_->watch.has_missed_accesses |= observer_->HasMissedReads();
    observer_->watch.Conclude(outcome_);
    return State::kEnded;
  }

  void Prepare() {
    grid_ = GridOf(*program_, config_, device_);
    if (config_.is_cooperative) {
      grid_.workspace = Range::Sized(reinterpret_cast<uintptr_t>(&workspace_), sizeof workspace_);
    }
    total_ = Volume(grid_.clusters);
    observer_.emplace(*program_, grid_);
    if (config_.seed == 0 || total_ > Room()) return;
    order_.resize(total_);
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](uint64_t number) { return Scramble(config_.seed, number); });
  }

  // How many clusters can be resident.
  uint64_t Room() const {
    return std::max<uint64_t>(config_.resident_blocks / Volume(grid_.cluster), 1);
  }
  uint64_t ClusterAt(uint64_t turn) const { return order_.empty() ? turn : order_[turn]; }

  // Runs a cluster until it ends or waits, and returns whether it has ended.
  bool RunAlone(Cluster& cluster) {
    for (uint64_t steps = 0; true; steps = 0) {
      const Cluster::State state = cluster.Pass(steps);
      Charge(steps);
      if (state != Cluster::State::kRunning) return state == Cluster::State::kEnded;
    }
  }

  void Charge(uint64_t steps) {
    // Polling in vain is no progress, or the device would never give the launch up.
    const uint64_t useful =
        steps_.fetch_add(steps, std::memory_order_relaxed) + steps - polling_steps_;
    if (useful > config_.budget) throw Stop{Ending::kTooCostly};
    if (useful < next_report_) return;
    next_report_ = useful + kStepsBetweenReports;
    device_.NoteProgress();
  }

  // What the whole launch will take, going by the clusters that have ended.
  double ExpectedSteps() const { return 1.0 * (steps_ - polling_steps_) * total_ / started_; }

  void StartClusters() {
    const uint64_t room = Room();
    // Kernels overwrite what their later blocks read, and GPUs forgive it in a small grid, whose
    // blocks all start at once. So here those all get to read first.
    const bool starts_together =
        total_ > 1 && total_ <= room &&
        total_ * Volume(grid_.cluster) * Volume(grid_.block) <= kThreadsOfASmallGrid;
    while (started_ < total_ && (waiting_.size() < room || config_.is_cooperative)) {
      if (spare_.empty()) spare_.emplace_back(*program_, grid_, *observer_);
      spare_.front().Start(ClusterAt(started_++), starts_together);
      if (!RunAlone(spare_.front())) {
        waiting_.splice(waiting_.end(), spare_, spare_.begin());
      } else if (ExpectedSteps() > config_.budget) {
        // The first block may do more than the rest, so a few get the chance to show that.
        if (steps_ > config_.budget / 64) throw Stop{Ending::kTooCostly};
      } else if (MayShareTheRest()) {
        ShareTheRest();
      }
    }
  }

  bool MayShareTheRest() const {
    return config_.host_threads > 1 && !program_->needs_one_host_thread && total_ - started_ > 1 &&
           waiting_.empty() && ExpectedSteps() - steps_ > kStepsWorthSharing;
  }

  void ShareTheRest() {
    const auto count = std::min<uint64_t>(config_.host_threads, total_ - started_);
    // A thread takes neighbours, which tend to use the same chunks.
    const uint64_t batch = std::max<uint64_t>((total_ - started_) / count / 16, 1);
    std::atomic<uint64_t> next = std::exchange(started_, total_);
    std::vector<std::optional<Observer>> observers(count);
    std::mutex mutex;
    std::map<uint64_t, Stop> stops;  // By cluster.
    std::vector<Range> left_over;    // Clusters.
    ShareWork(count, [&](uint32_t thread) {
      const DefaultFloats floats;
      std::optional<Cluster> own;
      if (thread != 0) observers[thread].emplace(*program_, grid_);
      Cluster& cluster =
          thread == 0 ? spare_.front() : own.emplace(*program_, grid_, *observers[thread]);
      uint64_t number = 0;
      try {
        while ((number = next.fetch_add(batch)) < total_) {
          for (const uint64_t end = std::min(number + batch, total_); number < end; ++number) {
            // Each thread has a shadow, so blocks that are scattered over memory are left to one.
            if (thread != 0 && observers[thread]->watch.global.IsWasteful(count - 1)) {
              const std::lock_guard held(mutex);
              left_over.push_back({number, end});
              return;
            }
            cluster.Start(ClusterAt(number));
            // It cannot wait, since it polls no global memory and holds nothing.
            RunAlone(cluster);
          }
        }
      } catch (Stop& stop) {
        next = total_;
        cluster.monitor.End();
        const std::lock_guard held(mutex);
        stops.emplace(number, std::move(stop));
      }
    });
    try {
      for (const auto [first, end] : left_over) {
        for (uint64_t number = first; number < end && stops.empty(); ++number) {
          spare_.front().Start(ClusterAt(number));
          RunAlone(spare_.front());
        }
      }
    } catch (Stop& stop) {
      stops.emplace(0, std::move(stop));
    }
    std::vector<Observer*> others;
    for (std::optional<Observer>& other : observers) {
      if (other) others.push_back(&*other);
    }
    observer_->Merge(others);
    if (!stops.empty()) throw Stop(stops.begin()->second);
  }

  // Gives a waiting cluster a chance, and returns whether it has seen something new.
  bool Retry(std::list<Cluster>::iterator cluster) {
    const uint64_t before = steps_;
    const bool has_ended = RunAlone(*cluster);
    const bool is_new = cluster->TakeNews();
    if (!is_new) polling_steps_ += steps_ - before;
    if (has_ended) spare_.splice(spare_.end(), waiting_, cluster);
    return is_new;
  }

  bool RetryWaiting() {
    bool has_news = false;
    for (auto next = waiting_.begin(); next != waiting_.end();) has_news |= Retry(next++);
    // They may be at work, and only test a flag in each pass. So one gets as many chances as all.
    for (size_t i = 1; !has_news && i < waiting_.size(); ++i) has_news = Retry(waiting_.begin());
    return has_news;
  }

  // A wait that has a time limit of its own then reaches it, as it would on a GPU.
  void LetTimePass() {
    for (Cluster& cluster : waiting_) {
      for (Block& block : cluster.blocks) {
        for (Warp& warp : block.warps) warp.Sleep(kNanosecondsOfARetry);
      }
    }
  }

  uint64_t Fingerprint() const {
    uint64_t fingerprint = 0;
    for (const Cluster& cluster : waiting_) fingerprint = fingerprint * 31 + cluster.Fingerprint();
    return fingerprint;
  }

  void GiveUpOnceDecided() {
    std::vector<const Cluster*> clusters;
    for (const Cluster& cluster : waiting_) {
      if (cluster.last_poll().warp != nullptr) clusters.push_back(&cluster);
    }
    DCHECK(!clusters.empty());
    const Recurrence::Verdict verdict = recurrence_.Add(Fingerprint());
    if (verdict == Recurrence::Verdict::kUndecided) return;
    Stop stop = {Ending::kWaitedInVain, "it waits for a value that nothing wrote",
                 clusters.front()->last_poll().position()};
    if (verdict == Recurrence::Verdict::kRepeats) {
      stop.hang = HangAtFlags(clusters, (total_ - started_) * Volume(grid_.cluster));
    }
    throw Stop(std::move(stop));
  }

  State Run(bool last_chance) {
    State state = State::kWaiting;
    for (uint64_t last_news = polling_steps_; true;) {
      StartClusters();
      if (waiting_.empty()) return State::kEnded;
      if (RetryWaiting()) {
        state = State::kAdvanced;
        last_chance = false;  // What it waits for next may be on its way.
        recurrence_ = {};
        last_news = polling_steps_;
      } else if (!last_chance && polling_steps_ - last_news > kStepsOfPolling) {
        return state;
      } else if (polling_steps_ - last_news > kStepsOfLastChance) {
        GiveUpOnceDecided();
      } else if (polling_steps_ - last_news > kStepsOfPolling) {
        LetTimePass();
      }
    }
  }

  const std::shared_ptr<const Program> program_;
  const LaunchConfig config_;
  Device& device_;
  Grid grid_;
  CacheLine workspace_ = {};
  std::optional<Observer> observer_;
  std::list<Cluster> waiting_;
  std::list<Cluster> spare_;
  uint64_t total_ = 0;  // Of clusters.
  uint64_t started_ = 0;
  std::vector<uint64_t> order_;  // In which they start, if it is shuffled.
  Recurrence recurrence_;
  std::atomic<uint64_t> steps_ = 0;
  std::atomic<uint64_t> next_report_ = kStepsBetweenReports;
  uint64_t polling_steps_ = 0;  // These depend on timing, so the budget leaves them out.
  bool has_ended_ = false;
  Outcome outcome_;
};

Launch::Launch(std::shared_ptr<const Program> program, LaunchConfig config, Device& device)
    : impl_(std::make_unique<Impl>(std::move(program), std::move(config), device)) {}

Launch::~Launch() = default;

Launch::State Launch::Resume(bool last_chance) { return impl_->Resume(last_chance); }

bool Launch::Repeats() { return impl_->Repeats(); }

const Outcome& Launch::outcome() const { return impl_->outcome(); }

}  // namespace racecheck::execute

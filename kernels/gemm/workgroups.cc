// What each of a Gemm's workgroups does. A step is first described as a Task; its declaration and
// its execution are two readings of that one value.
#include <algorithm>
#include <atomic>

#include "absl/strings/str_cat.h"
#include "kernels/gemm/launcher.h"

namespace racecheck::kernels::gemm {
namespace {

// A tile's running sums, in the workgroup's own memory.
Matrix SumsIn(LocalMemory& local, const Matrix& like) {
  return Matrix::Dense(BufferId::kUnshared, local.data(), DType::kF32, like.rows,
                       like.cols + kSumsPadding)
      .Cols(0, like.cols);
}

template <typename Combine>
void ForEachElement(const Matrix& from, const Matrix& to, Combine combine) {
  for (int64_t row = 0; row < to.rows; ++row) {
    const float* source = from.Row(row);
    float* target = to.Row(row);
    for (int64_t column = 0; column < to.cols; ++column) combine(source[column], target[column]);
  }
}

void Add(const Matrix& from, const Matrix& to) {
  ForEachElement(from, to, [](float value, float& sum) { sum += value; });
}

void Copy(const Matrix& from, const Matrix& to) {
  ForEachElement(from, to, [](float value, float& copy) { copy = value; });
}

void AddAtomically(const Matrix& from, const Matrix& to) {
  ForEachElement(from, to, [](float value, float& sum) {
    std::atomic_ref(sum).fetch_add(value, std::memory_order_relaxed);
  });
}

// Joins a row onto the last access if it starts where that one ends.
void AppendRow(const Access& access, std::vector<Access>& accesses) {
  Matrix* const last = accesses.empty() ? nullptr : &accesses.back().region;
  if (last != nullptr && last->offset_bytes + last->row_bytes() == access.region.offset_bytes) {
    last->cols += access.region.cols;
  } else {
    accesses.push_back(access);
  }
}

// Where each element is summed in one piece from k = 0, tiles and workgroups do not affect it.
std::string RoundingChoices(const LaunchOptions& options, const Config& config) {
  const bool in_one_piece = config.reduction == Reduction::kNone && config.stagger.count == 0;
  return absl::StrCat(options.device != nullptr ? options.device : ToString(options.isa), " ",
                      in_one_piece ? ToString(config.reduction) : ToString(config));
}

}  // namespace

// In order: start the sums at 0, add a product, add partials, and deliver them. All are optional.
struct Gemm::Task {
  enum class Delivery : uint8_t { kKeep, kPartial, kOutput };

  const char* name;
  int64_t id = 0;
  int64_t tile = 0;
  bool starts = true;

  Matrix in;  // Empty with no product.
  Matrix weight;
  int64_t first_k = 0;  // The loop runs from here to their end, then from their start.

  int64_t first_partial = 0;  // By the ids of those who wrote them.
  int64_t partials = 0;

  Delivery delivery = Delivery::kOutput;
};

Gemm::Gemm(Pass pass, const Operands& operands, const Config& config, const LaunchOptions& options)
    : pass_(pass),
      operands_(operands),
      config_(config),
      options_(options),
      schedule_(ProblemOf(operands), config) {}

Matrix Gemm::TileOf(const Matrix& whole, int64_t tile) const {
  const TilePlace place = schedule_.Place(tile);
  const int64_t row = place.row * config_.tile.m;
  const int64_t column = place.column * config_.tile.n;
  return whole.Rows(row, std::min<int64_t>(config_.tile.m, whole.rows - row))
      .Cols(column, std::min<int64_t>(config_.tile.n, whole.cols - column));
}

Matrix Gemm::Slices() const {
  const Matrix& out = operands_.out;
  return operands_.workspace.Rows(0, 1).Cols(0, Split() * out.rows * out.cols).Reshaped(out.cols);
}

Matrix Gemm::PartialOf(int64_t id, int64_t tile) const {
  const Matrix& out = operands_.out;
  if (config_.reduction == Reduction::kParallel) {
    return TileOf(Slices().Rows(id % Split() * out.rows, out.rows), tile);
  }
  const Matrix shape = TileOf(out, tile);
  return operands_.workspace.Rows(0, 1)
      .Cols(id * config_.tile.m * config_.tile.n, shape.rows * shape.cols)
      .Reshaped(shape.cols);
}

int Gemm::Workgroups() const {
  return static_cast<int>(pass_ == Pass::kMultiply ? config_.workgroups : schedule_.tiling().tiles);
}

// A step for each piece, then one for each partial that completes the last piece's tile.
int Gemm::StepCount(int position) const {
  if (pass_ != Pass::kMultiply) return 1;
  const int64_t id = schedule_.IdAt(position);
  return static_cast<int>(schedule_.PieceCount(id) + schedule_.AwaitedPartials(id));
}

Gemm::Task Gemm::TaskAt(int position, int step) const {
  if (pass_ == Pass::kZero) return {.name = "gemm_zero", .tile = position};
  if (pass_ == Pass::kReduce) {
    return {.name = "gemm_reduce",
            .tile = position,
            .first_partial = schedule_.FirstSharer(position),
            .partials = Split()};
  }
  const int64_t id = schedule_.IdAt(position);
  const int64_t pieces = schedule_.PieceCount(id);
  if (step < pieces) return MultiplyTask(id, schedule_.PieceAt(id, step));
  const int64_t taken = step - pieces + 1;
  return {.name = "gemm_fixup",
          .id = id,
          .tile = schedule_.PieceAt(id, pieces - 1).tile,
          .starts = false,
          .first_partial = id + taken,
          .partials = 1,
          .delivery = taken == schedule_.AwaitedPartials(id) ? Task::Delivery::kOutput
                                                             : Task::Delivery::kKeep};
}

Gemm::Task Gemm::MultiplyTask(int64_t id, const Piece& piece) const {
  const TilePlace place = schedule_.Place(piece.tile);
  const Matrix shape = TileOf(operands_.out, piece.tile);
  const int64_t k = piece.begin * config_.tile.k;
  const int64_t depth = std::min(operands_.in.cols, piece.end * config_.tile.k) - k;
  Task task{
      .name = "gemm_tile",
      .id = id,
      .tile = piece.tile,
      .in = operands_.in.Rows(place.row * config_.tile.m, shape.rows).Cols(k, depth),
      .weight = operands_.weight.Rows(place.column * config_.tile.n, shape.cols).Cols(k, depth),
      .first_k = schedule_.StaggeredStart(piece) * config_.tile.k - k};
  const bool streamed = config_.reduction == Reduction::kFixup;
  if (config_.reduction == Reduction::kParallel || (streamed && piece.begin > 0)) {
    task.name = "gemm_partial";
    task.delivery = Task::Delivery::kPartial;
  } else if (streamed && piece.end < schedule_.tiling().iterations) {
    task.delivery = Task::Delivery::kKeep;
  }
  return task;
}

Access Gemm::OutputAccess(const Matrix& region, int64_t atomic_slices) const {
  if (config_.reduction == Reduction::kAtomic && pass_ == Pass::kMultiply) {
    return Access::AtomicAdd("output", region,
                             static_cast<int>(atomic_slices) + (operands_.accumulate ? 1 : 0));
  }
  return operands_.accumulate ? Access::Update("output", region) : Access::Write("output", region);
}

Step Gemm::DeclareTask(const Task& task) const {
  const bool streamed = config_.reduction == Reduction::kFixup;
  Step step{.name = task.name};
  if (streamed && task.partials > 0) {
    step.wait = {FlagOf(task.first_partial), options_.mistake != Mistake::kStaleFlags};
  }
  step.accesses.reserve(4 + task.partials);
  if (!task.in.empty()) {
    step.accesses.push_back(Access::Read("input", task.in));
    step.accesses.push_back(Access::Read("weight", task.weight));
  }
  for (int64_t i = 0; i < task.partials; ++i) {
    step.accesses.push_back(
        Access::Read("workspace", PartialOf(task.first_partial + i, task.tile)));
  }
  if (task.delivery == Task::Delivery::kOutput) {
    step.accesses.push_back(OutputAccess(TileOf(operands_.out, task.tile), 1));
  } else if (task.delivery == Task::Delivery::kPartial) {
    step.accesses.push_back(Access::Write("workspace", PartialOf(task.id, task.tile)));
    if (streamed && options_.mistake != Mistake::kFlagsNeverSet) step.post = FlagOf(task.id);
  }
  if (step.wait) step.accesses.push_back(Access::Flag("flag", step.wait->flag));
  if (step.post) step.accesses.push_back(Access::Flag("flag", *step.post));
  return step;
}

std::vector<Step> Gemm::DeclareWorkgroup(int position) const {
  const int count = StepCount(position);
  std::vector<Step> steps;
  steps.reserve(count);
  for (int step = 0; step < count; ++step) steps.push_back(DeclareTask(TaskAt(position, step)));
  return steps;
}

void Gemm::RunStep(int position, int step, LocalMemory& local) const {
  const Task task = TaskAt(position, step);
  const Matrix out = TileOf(operands_.out, task.tile);
  if (task.starts) local.assign(out.rows * (out.cols + kSumsPadding), 0);
  const Matrix sums = SumsIn(local, out);
  const auto add_product = [&](int64_t k, int64_t depth) {
    AddProduct(options_.isa, task.in.Cols(k, depth), task.weight.Cols(k, depth), local.data(),
               out.cols + kSumsPadding);
  };
  add_product(task.first_k, task.in.cols - task.first_k);
  add_product(0, task.first_k);
  for (int64_t i = 0; i < task.partials; ++i) {
    Add(PartialOf(task.first_partial + i, task.tile), sums);
  }
  if (task.delivery == Task::Delivery::kPartial) Copy(sums, PartialOf(task.id, task.tile));
  if (task.delivery != Task::Delivery::kOutput) return;
  const Access::Mode mode = OutputAccess(out, 1).mode;
  if (mode == Access::Mode::kAtomicAdd) {
    AddAtomically(sums, out);
  } else if (mode == Access::Mode::kReadWrite) {
    Add(sums, out);
  } else {
    Copy(sums, out);
  }
}

// The launch reads back only what it wrote, so to any other op partials are plain writes.
void Gemm::AppendStreamedPartials(std::vector<Access>& accesses) const {
  std::vector<Access> partials;
  std::vector<Access> flags;
  for (int64_t id = 1; id < config_.workgroups; ++id) {
    const Piece first = schedule_.PieceAt(id, 0);
    if (first.begin == 0) continue;
    AppendRow(Access::Write("workspace", PartialOf(id, first.tile).Flat()), partials);
    AppendRow(Access::Flag("flag", FlagOf(id)), flags);
  }
  accesses.insert(accesses.end(), partials.begin(), partials.end());
  accesses.insert(accesses.end(), flags.begin(), flags.end());
}

Declaration Gemm::Declare() const {
  const Access output = OutputAccess(operands_.out, Split());
  if (pass_ == Pass::kZero) return OnePhase("gemm_zero", {output});
  std::string choices = RoundingChoices(options_, config_);
  if (pass_ == Pass::kReduce) {
    return OnePhase("gemm_reduce", {Access::Read("workspace", Slices()), output},
                    std::move(choices));
  }
  std::vector<Access> accesses = {
      Access::Read("input", operands_.in), Access::Read("weight", operands_.weight),
      config_.reduction == Reduction::kParallel ? Access::Write("workspace", Slices()) : output};
  if (config_.reduction == Reduction::kFixup) AppendStreamedPartials(accesses);
  return OnePhase("gemm", std::move(accesses), std::move(choices));
}

}  // namespace racecheck::kernels::gemm

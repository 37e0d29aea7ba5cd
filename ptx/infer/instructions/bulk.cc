// Asynchronous copies, tensor copies, and loads and stores of matrix tiles.
#include <algorithm>
#include <array>

#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

std::optional<TensorMap> TensorMapAt(Execution& x, Expr descriptor) {
  const Expr base = BaseOf(descriptor);
  if (base == nullptr) return std::nullopt;
  const Expr offset = x.algebra.Subtract(descriptor, base);
  if (!offset->is_constant()) return std::nullopt;
  x.device.touches.NoteMemoryRead();
  const Pointer& holder = x.algebra.pointer(base->value);
  if (holder.space == Pointer::Space::kParameter) {
    const std::string_view bytes = x.device.launch.arguments[*holder.argument];
    if (offset->value < 0 || offset->value + kTensorMapBytes > bytes.size()) return std::nullopt;
    return x.device.memory.FindTensorMap(bytes.substr(offset->value, kTensorMapBytes));
  }
  std::array<char, kTensorMapBytes> bytes = {};
  if (!x.device.memory.Read(holder.address + offset->value, bytes)) return std::nullopt;
  x.Record({.address = descriptor, .bytes = kTensorMapBytes});
  return x.device.memory.FindTensorMap({bytes.data(), bytes.size()});
}

// A box of the tensor, at the given coordinates. What lies outside the tensor is not touched.
void CopyTensor(Execution& x, const ptx::Operand& tensor, Touch touch) {
  Algebra& m = x.algebra;
  if (x.threads.scope.is_trial) return;
  const Expr descriptor = x.frame.AddressOf(tensor);
  const std::optional<TensorMap> map = TensorMapAt(x, descriptor);
  if (!map || map->sizes.size() != map->strides_bytes.size() + 1 || map->element_bytes > 8 ||
      std::ranges::count(map->sizes, 0) != 0 || std::ranges::count(map->box, 0) != 0) {
    return x.GiveUp("it uses a tensor map that the host did not pass to it");
  }
  const Expr holder = BaseOf(descriptor);
  Pointer origin = m.pointer(holder->value);
  origin.argument_offset +=
      origin.space == Pointer::Space::kParameter ? m.Subtract(descriptor, holder)->value : 0;
  origin.space = Pointer::Space::kGlobal;
  origin.address = map->address;
  origin.indirect = true;

  const size_t rank = map->sizes.size();
  // Modes such as im2col and tile::gather4 are not followed, and are among the unknown modifiers.
  const bool is_tiled = x.step.unknown_modifiers.empty() && map->box.size() == rank &&
                        tensor.elements.size() == 2 &&
                        std::max<size_t>(tensor.elements[1].elements.size(), 1) == rank;
  touch.address = m.NewPointer(origin);
  touch.bytes = map->element_bytes;
  touch.points = 1;
  if (!is_tiled) touch.doubt = Doubt::kTensorMap;
  Expr inside = m.True();
  for (size_t axis = 0; axis < rank; ++axis) {
    const Range whole = {0, map->sizes[axis] - 1};
    Expr index = m.Variable(is_tiled ? Range{0, map->box[axis] - 1} : whole);
    touch.points *= static_cast<double>(index->range.count());
    if (is_tiled) {
      const ptx::Operand& corner = tensor.elements[1].elements.empty()
                                       ? tensor.elements[1]
                                       : tensor.elements[1].elements[axis];
      index = m.Add(index, m.Wrap(x.frame.Bits(corner, kS32), 32, /*is_signed=*/true));
      inside = m.And(inside, m.Inside(index, whole));
    }
    touch.address =
        m.Add(touch.address, index, axis == 0 ? map->element_bytes : map->strides_bytes[axis - 1]);
  }
  x.device.touches.Add(x.threads, touch, inside);
}

// The destination is the first operand, and its space the first that is named.
void Copy(Execution& x) {
  const Step& step = x.step;
  Algebra& m = x.algebra;
  if (step.space != Space::kGlobal && step.source_space != Space::kGlobal) return;
  const bool writes = step.space == Space::kGlobal;
  Touch touch = {.mode = writes ? Mode::kWrite : Mode::kRead};
  if (writes && step.Has(Modifier::kReduce)) touch = AtomicTouchOf(step);
  touch.bytes = 1;
  const ptx::Operand& global = x.OperandAt(writes ? 0 : 1);
  if (step.Has(Modifier::kTensor)) return CopyTensor(x, global, touch);

  Expr size = x.Value(2, kU32);
  if (step.follows_shared) WriteShared(x, x.Address(0), {static_cast<uint32_t>(size->range.hi)});
  const auto& operands = step.operands;
  const size_t hints = step.Has(Modifier::kCacheHint) ? 1 : 0;
  if (!step.Has(Modifier::kBulk) &&
      operands.size() > 3 + hints) {  // The rest is filled with zeros.
    const bool is_flag =
        operands[3].kind == OperandKind::kRegister && x.frame.IsPredicate(operands[3].index);
    size = is_flag ? m.Select(x.frame.Condition(operands[3]), m.False(), size)
                   : m.Minimum(size, x.Value(3, kU32));
  }
  if (step.HasAny(Modifier::kCpMask, Modifier::kIgnoreOob)) touch.doubt = Doubt::kIrregular;
  if (size->range.hi <= 0) return;
  const Expr byte = m.Variable({0, size->range.hi - 1});
  touch.address = m.Add(x.frame.AddressOf(global), byte);
  touch.points = static_cast<double>(size->range.hi);
  x.device.touches.Add(x.threads, touch, m.Not(m.AtMost(size, byte)));
}

// The threads of a warp name one tile, and share its elements.
void Matrix(Execution& x) {
  const Step& step = x.step;
  const bool loads = step.Has(Modifier::kLoad);
  if (step.space != Space::kShared) {
    const ptx::MatrixShape tile = step.shape;
    uint32_t rows = step.Has(Modifier::kB) ? tile.k : tile.m;
    uint32_t columns = step.Has(Modifier::kA) ? tile.k : tile.n;
    if (step.Has(Modifier::kCol)) std::swap(rows, columns);
    const uint32_t bits = step.Has(Modifier::kB1)                     ? 1
                          : step.HasAny(Modifier::kS4, Modifier::kU4) ? 4
                                                                      : step.type.bits;
    const bool has_stride = step.operands.size() > 2;
    const Expr pitch = has_stride ? x.Value(2, kU32) : x.algebra.Constant(columns);
    const Expr row = x.algebra.Variable({0, std::max(rows, 1u) - 1});
    const Expr offset = x.algebra.Multiply(row, x.algebra.Divide(x.algebra.Scale(pitch, bits), 8));
    x.Record({.mode = loads ? Mode::kRead : Mode::kWrite,
              .address = x.algebra.Add(x.Address(loads), offset),
              .bytes = columns * bits / 8});
  }
  if (step.has_result) x.AssignUnknown(x.OperandAt(0), kLoaded);
}

bool MovesNothing(const ptx::Instruction& text) {
  using enum Modifier;
  return text.HasAny(kCommitGroup, kWaitGroup, kWaitAll, kArrive, kPrefetch);
}

bool MayStoreToShared(const ptx::Instruction& text) {
  return text.Has(Modifier::kStore) && text.space != Space::kGlobal;
}

constexpr Meaning kTable[] = {
    {"cp", MovesNothing, DoesNothing, Role::kIgnored},
    {"cp", Always, Copy, Role::kCopy},
    {"wmma", MayStoreToShared, Matrix, Role::kMatrix, kHidesSharedStores},
    {"wmma", Always, Matrix, Role::kMatrix},
};

}  // namespace

Family BulkCopies() { return kTable; }

}  // namespace racecheck::footprint

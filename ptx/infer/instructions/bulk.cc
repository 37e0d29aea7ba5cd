// Asynchronous copies, tensor copies, and loads and stores of matrix tiles.
#include <charconv>

#include "ptx/infer/evaluate/evaluator.h"

namespace racecheck::footprint {
namespace {

using OperandKind = ptx::Operand::Kind;

constexpr Type kU32 = {Type::Class::kUnsigned, 32};
constexpr Type kS32 = {Type::Class::kSigned, 32};

struct Tile {
  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t k = 0;
};

// From a modifier such as m16n16k16.
Tile TileOf(const Step& step) {
  for (const std::string_view modifier : step.instruction->modifiers()) {
    Tile tile;
    const char* at = modifier.begin();
    for (const auto& [letter, size] : {std::pair('m', &tile.m), {'n', &tile.n}, {'k', &tile.k}}) {
      if (at != modifier.end() && *at == letter)
        at = std::from_chars(at + 1, modifier.end(), *size).ptr;
    }
    if (std::min({tile.m, tile.n, tile.k}) > 0 && std::max({tile.m, tile.n, tile.k}) <= 256)
      return tile;
  }
  return {};
}

}  // namespace

// The destination is the first operand, and its space the first that is named.
void Evaluator::Copy(const Step& step) {
  Algebra& m = algebra_;
  if (!step.Has("global")) return;
  const bool writes = step.space == StateSpace::kGlobal;
  Touch touch = {.mode = writes ? Mode::kWrite : Mode::kRead, .bytes = 1};
  if (writes && step.Has("reduce")) {
    touch.mode = Mode::kAtomic;
    touch.atomic = AtomicOf(step);
    touch.scope = ScopeOf(step);
  }
  const ptx::Operand& global = OperandAt(step, writes ? 0 : 1);
  if (step.Has("tensor")) return CopyTensor(step, global, touch);

  Expr size = Value(step, 2, kU32);
  if (step.follows_shared)
    WriteShared(step, AddressOf(OperandAt(step, 0)), {static_cast<uint32_t>(size->range.hi)});
  const auto& operands = step.instruction->operands;
  const size_t hints = step.Has("L2::cache_hint") ? 1 : 0;
  if (!step.Has("bulk") && operands.size() > 3 + hints) {  // The rest is filled with zeros.
    const bool is_flag =
        operands[3].kind == OperandKind::kRegister && IsPredicate(operands[3].index);
    size = is_flag ? m.Select(Condition(operands[3]), m.False(), size)
                   : m.Minimum(size, Value(step, 3, kU32));
  }
  if (step.Has("cp_mask") || step.Has("ignore_oob")) touch.doubt = Doubt::kIrregular;
  if (size->range.hi <= 0) return;
  const Expr byte = m.Variable({0, size->range.hi - 1});
  touch.address = m.Add(AddressOf(global), byte);
  touch.points = static_cast<double>(size->range.hi);
  Record(touch, m.Not(m.AtMost(size, byte)));
}

std::optional<TensorMap> Evaluator::TensorMapAt(Expr descriptor) {
  const Expr base = BaseOf(descriptor);
  if (base == nullptr) return std::nullopt;
  const Expr offset = algebra_.Subtract(descriptor, base);
  if (!offset->is_constant()) return std::nullopt;
  result_.read_memory = true;
  const Pointer& holder = algebra_.pointer(base->value);
  if (holder.space == Pointer::Space::kParameter) {
    const std::string_view bytes = launch_.arguments[*holder.argument];
    if (offset->value < 0 || offset->value + kTensorMapBytes > bytes.size()) return std::nullopt;
    return memory_.FindTensorMap(bytes.substr(offset->value, kTensorMapBytes));
  }
  std::array<char, kTensorMapBytes> bytes = {};
  if (!memory_.Read(holder.address + offset->value, bytes)) return std::nullopt;
  Record({.address = descriptor, .bytes = kTensorMapBytes}, algebra_.True());
  return memory_.FindTensorMap({bytes.data(), bytes.size()});
}

// A box of the tensor, at the given coordinates. What lies outside the tensor is not touched.
void Evaluator::CopyTensor(const Step& step, const ptx::Operand& tensor, Touch touch) {
  Algebra& m = algebra_;
  if (scope_.is_trial) return;
  const Expr descriptor = AddressOf(tensor);
  const std::optional<TensorMap> map = TensorMapAt(descriptor);
  if (!map || map->sizes.size() != map->strides_bytes.size() + 1 || map->element_bytes > 8 ||
      std::ranges::count(map->sizes, 0) != 0 || std::ranges::count(map->box, 0) != 0) {
    return GiveUp("it uses a tensor map that the host did not pass to it");
  }
  const Expr holder = BaseOf(descriptor);
  Pointer origin = m.pointer(holder->value);
  origin.argument_offset +=
      origin.space == Pointer::Space::kParameter ? m.Subtract(descriptor, holder)->value : 0;
  origin.space = Pointer::Space::kGlobal;
  origin.address = map->address;
  origin.indirect = true;

  const size_t rank = map->sizes.size();
  const std::string_view mnemonic = step.instruction->mnemonic;
  const bool is_tiled = mnemonic.find("im2col") == std::string_view::npos &&
                        mnemonic.find("tile::") == std::string_view::npos &&
                        map->box.size() == rank && tensor.elements.size() == 2 &&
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
      index = m.Add(index, m.Wrap(Bits(corner, kS32), 32, /*is_signed=*/true));
      inside = m.And(inside, m.Inside(index, whole));
    }
    touch.address =
        m.Add(touch.address, index, axis == 0 ? map->element_bytes : map->strides_bytes[axis - 1]);
  }
  Record(touch, inside);
}

// The threads of a warp name one tile, and share its elements.
void Evaluator::Matrix(const Step& step) {
  const bool loads = step.Has("load");
  if (step.space != StateSpace::kShared) {
    const Tile tile = TileOf(step);
    uint32_t rows = step.Has("b") ? tile.k : tile.m;
    uint32_t columns = step.Has("a") ? tile.k : tile.n;
    if (step.Has("col")) std::swap(rows, columns);
    const uint32_t bits = step.Has("b1")                     ? 1
                          : step.Has("s4") || step.Has("u4") ? 4
                                                             : step.type.bits;
    const bool has_stride = step.instruction->operands.size() > 2;
    const Expr pitch = has_stride ? Value(step, 2, kU32) : algebra_.Constant(columns);
    const Expr row = algebra_.Variable({0, std::max(rows, 1u) - 1});
    const Expr offset = algebra_.Multiply(row, algebra_.Divide(algebra_.Scale(pitch, bits), 8));
    Record({.mode = loads ? Mode::kRead : Mode::kWrite,
            .address = algebra_.Add(AddressOf(OperandAt(step, loads)), offset),
            .bytes = columns * bits / 8},
           algebra_.True());
  }
  if (step.has_result) AssignUnknown(OperandAt(step, 0), kLoaded);
}

}  // namespace racecheck::footprint

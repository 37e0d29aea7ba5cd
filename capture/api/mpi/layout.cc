#include "capture/api/mpi/layout.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

namespace racecheck::mpi {
namespace {

using log::MpiPiece;
using std::int64_t;

constexpr std::size_t kMostPieces = 4096;

// Counted from Abi::first_combiner.
enum Combiner : int {
  kNamed = 0,
  kDuplicate = 1,
  kContiguous = 2,
  kVector = 3,
  kByteVector = 5,
  kIndexed = 6,
  kByteIndexed = 8,
  kIndexedBlock = 9,
  kStruct = 11,
  kSubarray = 12,
  kResized = 17,
  kByteIndexedBlock = 18,
};

// The arguments that a type was made with, as MPI_Type_get_contents gives them.
struct Recipe {
  std::vector<int> numbers;
  std::vector<int64_t> offsets;
  std::vector<Word> types;
};

struct Envelope {
  int numbers = 0;
  int offsets = 0;
  int types = 0;
  int combiner = kNamed;
  bool has_large_counts = false;
};

Layout Approximate(Bounds bounds) {
  Layout layout = Bytes(bounds.begin, bounds.size());
  for (MpiPiece& piece : layout) piece.approximate = 1;
  return layout;
}

void Append(Layout& layout, const Layout& more, int64_t displacement) {
  for (MpiPiece piece : more) {
    piece.address += displacement;
    layout.push_back(piece);
  }
  if (layout.size() > kMostPieces) layout = Approximate(BoundsOf(layout));
}

Layout Repeat(Layout layout, int64_t count, int64_t stride) {
  if (count <= 0) return {};
  if (count == 1) return layout;
  for (MpiPiece& piece : layout) {
    const auto unused = std::ranges::find(piece.counts, 1U) - piece.counts;
    if (unused == 0 && stride == static_cast<int64_t>(piece.size)) {
      piece.size *= count;
    } else if (unused < MpiPiece::kDimensions) {
      piece.counts[unused] = count;
      piece.strides[unused] = stride;
    } else {
      Bounds bounds = BoundsOf({piece});
      (stride < 0 ? bounds.begin : bounds.end) += (count - 1) * stride;
      piece = Approximate(bounds).front();
    }
  }
  return layout;
}

Envelope EnvelopeOf(const Library& library, Word type) {
  Envelope envelope;
  // The plain call is an error for a type that was made with large counts.
  static const bool knows_large_counts = library.Has("PMPI_Type_get_envelope_c");
  if (knows_large_counts) {
    int64_t numbers = 0;
    int64_t offsets = 0;
    int64_t large_counts = 0;
    int64_t types = 0;
    library.Ask("PMPI_Type_get_envelope_c", type, &numbers, &offsets, &large_counts, &types,
                &envelope.combiner);
    envelope.has_large_counts = large_counts != 0;
  }
  if (!envelope.has_large_counts) {
    library.Ask("PMPI_Type_get_envelope", type, &envelope.numbers, &envelope.offsets,
                &envelope.types, &envelope.combiner);
  }
  envelope.combiner -= library.abi().first_combiner;
  return envelope;
}

Layout OneItem(const Library& library, Word type);

// `numbers` holds the count of dimensions, their sizes, the part's sizes and starts, and the order.
Layout Subarray(const Library& library, const Recipe& recipe) {
  const std::span<const int> numbers = recipe.numbers;
  const std::size_t dimensions = numbers[0];
  const std::span<const int> sizes = numbers.subspan(1);
  const std::span<const int> part_sizes = sizes.subspan(dimensions);
  const std::span<const int> starts = part_sizes.subspan(dimensions);
  const bool last_is_fastest = numbers.back() == library.abi().c_order;
  Layout part = OneItem(library, recipe.types[0]);
  int64_t stride = ExtentOf(library, recipe.types[0]);
  int64_t displacement = 0;
  for (std::size_t i = 0; i < dimensions; ++i) {
    const std::size_t dimension = last_is_fastest ? dimensions - 1 - i : i;
    part = Repeat(std::move(part), part_sizes[dimension], stride);
    displacement += starts[dimension] * stride;
    stride *= sizes[dimension];
  }
  Layout layout;
  Append(layout, part, displacement);
  return layout;
}

// `numbers` holds the count of blocks, their lengths or their one length, and any displacements.
Layout Blocks(const Library& library, int combiner, const Recipe& recipe) {
  const int count = recipe.numbers[0];
  const bool has_one_length = combiner == kIndexedBlock || combiner == kByteIndexedBlock;
  const int* const lengths = recipe.numbers.data() + 1;
  const int* const displacements = lengths + (has_one_length ? 1 : count);
  Layout layout;
  Layout item;
  int64_t extent = 0;
  for (int i = 0; i < count; ++i) {
    if (i == 0 || combiner == kStruct) {
      item = OneItem(library, recipe.types[i]);
      extent = ExtentOf(library, recipe.types[i]);
    }
    Append(layout, Repeat(item, lengths[has_one_length ? 0 : i], extent),
           recipe.offsets.empty() ? displacements[i] * extent : recipe.offsets[i]);
  }
  return layout;
}

std::optional<Layout> Follow(const Library& library, int combiner, const Recipe& recipe) {
  const std::vector<int>& numbers = recipe.numbers;
  switch (combiner) {
    case kDuplicate:
    case kResized:
      return OneItem(library, recipe.types[0]);
    case kContiguous:
      return Items(library, recipe.types[0], numbers[0]);
    case kVector:
      return Repeat(Items(library, recipe.types[0], numbers[1]), numbers[0],
                    numbers[2] * ExtentOf(library, recipe.types[0]));
    case kByteVector:
      return Repeat(Items(library, recipe.types[0], numbers[1]), numbers[0], recipe.offsets[0]);
    case kIndexed:
    case kByteIndexed:
    case kIndexedBlock:
    case kByteIndexedBlock:
    case kStruct:
      return Blocks(library, combiner, recipe);
    case kSubarray:
      return Subarray(library, recipe);
    default:
      return std::nullopt;
  }
}

std::optional<Layout> TakeApart(const Library& library, Word type) {
  const Envelope envelope = EnvelopeOf(library, type);
  if (envelope.combiner == kNamed || envelope.has_large_counts) return std::nullopt;
  Recipe recipe = {std::vector<int>(envelope.numbers), std::vector<int64_t>(envelope.offsets)};
  std::vector<Word> handles(envelope.types);
  library.Ask("PMPI_Type_get_contents", type, envelope.numbers, envelope.offsets, envelope.types,
              recipe.numbers.data(), recipe.offsets.data(), handles.data());
  for (int i = 0; i < envelope.types; ++i) {
    recipe.types.push_back(library.HandleAt(probe::Word(handles.data()), i));
  }
  std::optional<Layout> layout = Follow(library, envelope.combiner, recipe);
  for (Word& part : recipe.types) {
    if (EnvelopeOf(library, part).combiner != kNamed) library.Ask("PMPI_Type_free", &part);
  }
  return layout;
}

Layout OneItem(const Library& library, Word type) {
  int64_t first = 0;
  int64_t span = 0;
  library.Ask("PMPI_Type_get_true_extent_x", type, &first, &span);
  const auto size = library.Get<int64_t>("PMPI_Type_size_x", type);
  if (size == 0 || size == span) return Bytes(first, size);
  return TakeApart(library, type).value_or(Approximate({first, first + span}));
}

}  // namespace

Layout Items(const Library& library, Word type, int64_t count, int64_t displacement) {
  Layout layout;
  if (count <= 0 || library.Handle(type) == library.NullType()) return layout;
  Append(layout, Repeat(OneItem(library, type), count, ExtentOf(library, type)), displacement);
  return layout;
}

Layout Bytes(int64_t displacement, int64_t size) {
  if (size <= 0) return {};
  return {{.address = static_cast<Word>(displacement), .size = static_cast<Word>(size)}};
}

int64_t ExtentOf(const Library& library, Word type) {
  if (library.Handle(type) == library.NullType()) return 0;
  int64_t lower_bound = 0;
  return library.Get<int64_t>("PMPI_Type_get_extent_x", type, &lower_bound);
}

Bounds BoundsOf(const Layout& layout) {
  if (layout.empty()) return {};
  Bounds all = {INT64_MAX, INT64_MIN};
  for (const MpiPiece& piece : layout) {
    Bounds own = {static_cast<int64_t>(piece.address),
                  static_cast<int64_t>(piece.address + piece.size)};
    for (int d = 0; d < MpiPiece::kDimensions; ++d) {
      const int64_t reach = static_cast<int64_t>(piece.counts[d] - 1) * piece.strides[d];
      (reach < 0 ? own.begin : own.end) += reach;
    }
    all = {std::min(all.begin, own.begin), std::max(all.end, own.end)};
  }
  return all;
}

void Copy(const MpiPiece& piece, Word from, Word to) {
  for (Word k = 0; k < piece.counts[2]; ++k) {
    for (Word j = 0; j < piece.counts[1]; ++j) {
      for (Word i = 0; i < piece.counts[0]; ++i) {
        const Word offset =
            piece.address + i * piece.strides[0] + j * piece.strides[1] + k * piece.strides[2];
        std::memcpy(At<char>(to + offset), At<char>(from + offset), piece.size);
      }
    }
  }
}

}  // namespace racecheck::mpi

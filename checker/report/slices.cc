#include "checker/report/slices.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/enums.h"

namespace racecheck::report {
namespace {

// Positions along one axis.
struct Slice {
  uint64_t first = 0;
  uint64_t last = 0;
};

// The least box that holds the elements from `first` to `last`, among the axes from `begin` to
// `end`. Axes inside the first one that they differ in are taken whole.
void AddBox(const Buffer& buffer, int begin, int end, uint64_t first, uint64_t last,
            std::vector<Slice>& box) {
  uint64_t stride = 1;
  for (int axis = begin; axis < end; ++axis) stride *= buffer.shape(axis);
  bool has_differed = false;
  for (int axis = begin; axis < end; ++axis) {
    const uint64_t extent = buffer.shape(axis);
    stride /= extent;
    box.push_back(has_differed ? Slice{0, extent - 1}
                               : Slice{first / stride % extent, last / stride % extent});
    has_differed |= box.back().first != box.back().last;
  }
}

// The first of the axes that together make one row of this many bytes, or 0 if none do.
int FirstAxisOfRow(const Buffer& buffer, uint64_t pitch_bytes) {
  uint64_t bytes = buffer.unit_bytes();
  for (int axis = buffer.shape_size() - 1; axis > 0; --axis) {
    bytes *= buffer.shape(axis);
    if (bytes == pitch_bytes) return axis;
  }
  return 0;
}

std::string Text(Slice slice, uint64_t extent) {
  if (slice.first == 0 && slice.last == extent - 1) return ":";
  if (slice.first == slice.last) return absl::StrCat(slice.first);
  return absl::StrCat(slice.first, ":", slice.last + 1);
}

}  // namespace

std::optional<std::string> SlicesOf(const Finding& finding) {
  const Buffer& buffer = finding.buffer();
  const Overlap& bytes = finding.overlap();
  const uint64_t unit = buffer.unit_bytes();
  uint64_t tensor_bytes = unit;
  for (const uint64_t extent : buffer.shape()) {
    if (__builtin_mul_overflow(tensor_bytes, extent, &tensor_bytes)) return std::nullopt;
  }
  const bool lies_inside = 0 <= bytes.begin() && bytes.begin() < bytes.end() &&
                           static_cast<uint64_t>(bytes.end()) <= tensor_bytes;
  if (buffer.shape().empty() || !lies_inside || checker::InfoOf(KindOf(finding)).one_byte) {
    return std::nullopt;
  }
  const int rank = buffer.shape_size();
  const Overlap::Tile& tile = bytes.tile();
  std::vector<Slice> box;
  uint64_t touched_bytes = bytes.every_byte() ? bytes.end() - bytes.begin() : 0;
  if (bytes.has_tile()) {
    touched_bytes = (tile.row_end() - tile.row_begin()) * (tile.column_end() - tile.column_begin());
  }
  if (const int row = bytes.has_tile() ? FirstAxisOfRow(buffer, tile.pitch_bytes()) : 0; row != 0) {
    AddBox(buffer, 0, row, tile.row_begin(), tile.row_end() - 1, box);
    AddBox(buffer, row, rank, tile.column_begin() / unit, (tile.column_end() - 1) / unit, box);
  } else {
    AddBox(buffer, 0, rank, bytes.begin() / unit, (bytes.end() - 1) / unit, box);
  }
  uint64_t box_bytes = unit;
  std::vector<std::string> slices;
  for (int axis = 0; axis < rank; ++axis) {
    box_bytes *= box[axis].last - box[axis].first + 1;
    slices.push_back(Text(box[axis], buffer.shape(axis)));
  }
  return absl::StrCat(box_bytes == touched_bytes ? "[" : "some of [", absl::StrJoin(slices, ", "),
                      "]");
}

}  // namespace racecheck::report

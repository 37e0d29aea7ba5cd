#include "capture/footprint/shape.h"

#include <algorithm>
#include <span>
#include <tuple>

namespace racecheck::footprint {
namespace {

constexpr size_t kMaxStridesTried = 24;
constexpr size_t kMaxComparedInPairs = 256;

Int SpanOf(const Axis& axis) { return Times(axis.stride, axis.count - 1); }

// Whether the bytes `inner`, counted from the start of a shape, lie in one run of it, with rows
// that follow `repeats` staying inside as well.
bool Fits(Int run, std::span<const Axis> axes, Int offset, Int inner_run,
          std::vector<Axis> repeats) {
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (offset < 0) return false;
    Int rows = 0;  // How far the inner shape moves along this axis.
    while (!repeats.empty() && repeats.back().stride % axis->stride == 0) {
      rows = Saturate(rows + SpanOf(repeats.back()) / axis->stride);
      repeats.pop_back();
    }
    const Int first = std::min(offset / axis->stride, axis->count - 1 - rows);
    if (first < 0) return false;
    offset -= first * axis->stride;
  }
  for (const Axis& axis : repeats) inner_run = Saturate(inner_run + SpanOf(axis));
  return offset >= 0 && offset + inner_run <= run;
}

// Joins shapes that differ only in where they begin and end along `stride`. 1 is along the run.
void JoinAlong(Int stride, std::vector<Shape>& shapes) {
  struct Row {
    Shape rest;
    Int phase = 0;
    Int count = 1;
  };
  std::vector<Row> rows;
  rows.reserve(shapes.size());
  for (Shape& shape : shapes) {
    Row& row = rows.emplace_back(Row{std::move(shape)});
    row.phase = FloorMod(row.rest.start, stride);
    const auto axis = std::ranges::find(row.rest.axes, stride, &Axis::stride);
    if (stride == 1) {
      row.count = std::exchange(row.rest.run, 1);
    } else if (axis != row.rest.axes.end()) {
      row.count = axis->count;
      row.rest.axes.erase(axis);
    }
  }
  const auto line = [](const Row& row) { return std::tie(row.phase, row.rest.run, row.rest.axes); };
  std::ranges::sort(rows, [&](const Row& a, const Row& b) {
    const auto order = line(a) <=> line(b);
    return order != 0 ? order < 0 : a.rest.start < b.rest.start;
  });
  shapes.clear();
  for (size_t i = 0; i < rows.size();) {
    Row& row = rows[i];
    for (++i; i < rows.size() && line(rows[i]) == line(row); ++i) {
      const Int first = (rows[i].rest.start - row.rest.start) / stride;
      if (first > row.count) break;
      row.count = std::max(row.count, Saturate(first + rows[i].count));
    }
    row.rest.axes.push_back({stride, row.count});
    row.rest.Normalize();
    shapes.push_back(std::move(row.rest));
  }
}

// The strides in use, and the commonest distances between neighbours of one form.
std::vector<Int> StridesToTry(std::vector<Shape>& shapes, bool distances) {
  std::vector<Int> seen;
  if (distances) {
    std::ranges::sort(shapes, [](const Shape& a, const Shape& b) {
      return std::tie(a.run, a.axes, a.start) < std::tie(b.run, b.axes, b.start);
    });
  }
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!distances) {
      for (const Axis& axis : shapes[i].axes) seen.push_back(axis.stride);
    } else if (i > 0 && shapes[i].run == shapes[i - 1].run &&
               shapes[i].axes == shapes[i - 1].axes && shapes[i].start > shapes[i - 1].start) {
      seen.push_back(shapes[i].start - shapes[i - 1].start);
    }
  }
  std::ranges::sort(seen);
  std::vector<std::pair<ptrdiff_t, Int>> counted;
  for (auto first = seen.begin(); first != seen.end();) {
    const auto last = std::upper_bound(first, seen.end(), *first);
    counted.emplace_back(first - last, *first);
    first = last;
  }
  std::ranges::sort(counted);
  counted.resize(std::min(counted.size(), distances ? 1 : kMaxStridesTried));
  std::vector<Int> strides;
  strides.reserve(counted.size());
  for (const auto& [rank, stride] : counted) strides.push_back(stride);
  return strides;
}

void DropContained(std::vector<Shape>& shapes) {
  std::ranges::stable_sort(shapes, std::greater(), &Shape::bytes);
  std::vector<Shape> kept;
  for (Shape& shape : shapes) {
    const auto largest = std::span(kept).first(std::min(kept.size(), kMaxComparedInPairs));
    if (std::ranges::none_of(largest, [&](const Shape& big) { return big.Contains(shape); })) {
      kept.push_back(std::move(shape));
    }
  }
  shapes = std::move(kept);
}

}  // namespace

void Shape::Normalize() {
  for (Axis& axis : axes) {
    if (axis.stride >= 0) continue;
    start = Saturate(start + SpanOf(axis));
    axis.stride = -axis.stride;
  }
  std::ranges::sort(axes);
  size_t kept = 0;
  for (const Axis axis : axes) {
    if (axis.count <= 1) continue;
    if (axis.stride <= run) {
      run = Saturate(run + SpanOf(axis));
      continue;
    }
    const auto earlier = std::span(axes).first(kept);
    const auto finer = std::ranges::find_if(earlier, [&](const Axis& other) {
      return axis.stride % other.stride == 0 && axis.stride / other.stride <= other.count;
    });
    if (finer == earlier.end()) {
      axes[kept++] = axis;
    } else {
      finer->count = Saturate(finer->count + Times(axis.stride / finer->stride, axis.count - 1));
    }
  }
  axes.resize(kept);
}

Range Shape::extent() const {
  Range range = Range{start, start} + Range{0, run - 1};
  for (const Axis& axis : axes) range = range + Range{0, SpanOf(axis)};
  return range;
}

double Shape::bytes() const {
  auto total = static_cast<double>(run);
  for (const Axis& axis : axes) total *= static_cast<double>(axis.count);
  return total;
}

bool Shape::Contains(Int byte) const { return Fits(run, axes, byte - start, 1, {}); }

bool Shape::Contains(const Shape& other) const {
  return other.start >= start && Fits(run, axes, other.start - start, other.run, other.axes);
}

void Coalesce(std::vector<Shape>& shapes) {
  // New strides are a last resort, as one may stand in the way of a plainer join.
  for (size_t before = SIZE_MAX; shapes.size() > 1 && shapes.size() < before;) {
    before = shapes.size();
    JoinAlong(1, shapes);
    for (const Int stride : StridesToTry(shapes, /*distances=*/false)) JoinAlong(stride, shapes);
    if (shapes.size() == before) DropContained(shapes);
    if (shapes.size() < before) continue;
    for (const Int stride : StridesToTry(shapes, /*distances=*/true)) JoinAlong(stride, shapes);
    // Rows of a triangle would pair off by chance, one pair a round.
    if (shapes.size() > kMaxComparedInPairs && shapes.size() > before - before / 16) break;
  }
}

void Clip(const Shape& shape, Range window, std::vector<Shape>& clipped) {
  const Range extent = shape.extent();
  const Range part = extent.Meet(window);
  if (part.empty()) return;
  if (part == extent) return clipped.push_back(shape);
  if (shape.axes.empty() || !extent.bounded())
    return clipped.push_back({part.lo, part.count(), {}});

  Shape row = shape;
  const Axis outer = row.axes.back();
  row.axes.pop_back();
  const Int row_bytes = row.extent().count();
  if (row_bytes > outer.stride) {  // Rows interleave: keep only the stride that they all share.
    Int stride = outer.stride;
    for (const Axis& axis : row.axes) stride = std::max<Int>(Gcd(stride, axis.stride), 1);
    Shape lattice = {shape.start, shape.run, {{stride, (extent.count() - shape.run) / stride + 1}}};
    lattice.Normalize();
    return Clip(lattice, window, clipped);
  }
  const Int first = FloorDiv(part.lo - shape.start, outer.stride);
  const Int last = std::min(FloorDiv(part.hi - shape.start, outer.stride), outer.count - 1);
  for (const Range rows :
       {Range{first, first}, Range{first + 1, last - 1}, Range{std::max(last, first + 1), last}}) {
    if (rows.empty()) continue;
    Shape some = row;
    some.start += rows.lo * outer.stride;
    if (rows.count() > 1) some.axes.push_back({outer.stride, rows.count()});
    Clip(some, window, clipped);
  }
}

}  // namespace racecheck::footprint

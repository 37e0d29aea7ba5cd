#include "trace/read/packed.h"

#include <span>

namespace racecheck::trace::packed {

const uint64_t* Cursor::UnpackRest(const uint64_t* at, uint32_t shape) {
  Dimension* dimension = dimensions_.data();
  for (Access& access : std::span(accesses_.data(), Byte(shape, kAccessesShift))) {
    const uint32_t own_shape = High(at[0]);
    access.buffer = BufferIndex{Low(at[0])};
    access.offset = at[1];
    access.size = at[2];
    at += 3;
    access.mode = static_cast<Mode>(Byte(own_shape, 0));
    access.approximate = (own_shape & kIsApproximate) != 0;
    access.tag = (own_shape & kHasTag) != 0 ? *at++ : 0;
    access.dimensions = {dimension, Byte(own_shape, kDimensionsShift)};
    for (size_t left = Byte(own_shape, kDimensionsShift); left > 0; --left, at += 2) {
      *dimension++ = {at[0], static_cast<int64_t>(at[1])};
    }
  }
  for (OpIndex& id : std::span(after_.data(), Byte(shape, kAfterShift))) id = OpIndex{Low(*at++)};
  if ((shape & kHasLayer) != 0) op_.layer = Low(*at++);
  if ((shape & kHasStep) != 0) op_.step = *at++;
  return at;
}

}  // namespace racecheck::trace::packed

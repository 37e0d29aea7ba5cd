#include "tests/oracle/history.h"

#include <string>

#include "tests/oracle/random.h"
#include "trace/trace.pb.h"

namespace racecheck::oracle {
namespace {

using v1::Access;

constexpr uint32_t kHost = 3;
constexpr int kPitch = 16;
constexpr int kRows = 4;

void DrawRegion(int strided_percent, int widest, Random& random, Access& access) {
  const int width = random.Between(1, widest);
  access.set_size(width);
  if (!random.Percent(strided_percent)) {
    access.set_offset(random.Below(kPitch * kRows - width + 1));
    return;
  }
  // Pitches that differ have a common one.
  const int rows = random.OneOf({2, kRows, kRows});
  const int step = rows == 2 ? random.Between(1, 3) : 1;
  access.set_offset(random.Below(kRows - (rows - 1) * step) * kPitch +
                    random.Below(kPitch - width + 1));
  access.add_count(rows);
  access.add_stride(int64_t{step} * kPitch);
}

}  // namespace

Job BufferHistory(uint64_t seed) {
  Random random(seed);
  v1::Trace file;
  file.mutable_header()->set_rooted(true);
  for (uint32_t id = 1; id <= kHost; ++id) {
    v1::Queue& queue = *file.add_queue();
    queue.set_id(id);
    if (id != kHost) queue.set_device(0);
  }
  v1::Buffer& buffer = *file.add_buffer();
  buffer.set_id(1);
  buffer.set_size(uint64_t{kPitch} * kRows);
  buffer.set_uninitialized(random.Percent(60));

  const int strided = random.OneOf({0, 50, 100});
  const int widest_write = random.OneOf({2, 6, kPitch});
  const int tagged = random.OneOf({0, 90});
  const int second_stream = random.OneOf({0, 10, 50});
  const int host_waits = random.OneOf({0, 10, 50});
  const int host_accesses = random.OneOf({0, 0, 60});
  for (int i = random.Between(5, 60); i > 0; --i) {
    v1::Op& op = *file.add_op();
    op.set_name("op" + std::to_string(i));
    if (random.Percent(host_waits)) {
      op.set_queue(kHost);
      op.mutable_join()->add_queue(random.Between(1, 2));
      continue;
    }
    op.set_queue(random.Percent(second_stream) ? 2 : 1);
    op.set_issuer(kHost);
    if (random.Percent(host_accesses)) {
      v1::Site& site = *file.add_site();
      site.set_id(i);
      site.set_name(op.name());
      site.set_host_access(true);
      op.set_site(i);
    }
    Access& access = *op.add_access();
    access.set_buffer(1);
    access.set_mode(random.Percent(60) ? Access::WRITE : Access::READ);
    DrawRegion(strided, access.mode() == Access::WRITE ? widest_write : kPitch, random, access);
    if (random.Percent(tagged)) access.set_tag(random.OneOf({1, 1, 1, 2}));
  }
  return {file};
}

}  // namespace racecheck::oracle

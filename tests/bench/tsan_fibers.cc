// The `streams` workload told to ThreadSanitizer, with a fibre for each stream. It prints how many
// launches it checks in a second. Nothing is instrumented, so only the checking is timed.
#include <sanitizer/tsan_interface.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdio>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __tsan_init();
extern "C" void __tsan_read_range(void* address, size_t size);
extern "C" void __tsan_write_range(void* address, size_t size);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

int main() {
  constexpr size_t kLaunches = 200'000;
  constexpr size_t kLaunchesBetweenHostWaits = 333;
  constexpr size_t kStreams = 8;
  using Buffer = std::array<char, 4096>;
  alignas(64) static std::array<Buffer, kStreams> outputs;
  alignas(64) static std::array<Buffer, 40> weights;
  static std::array<long, kStreams> events;
  static long issued;

  __tsan_init();
  void* const host = __tsan_get_current_fiber();
  std::array<void*, kStreams> streams{};
  for (void*& stream : streams) stream = __tsan_create_fiber(0);

  const auto start = std::chrono::steady_clock::now();
  for (size_t launch = 0; launch < kLaunches; ++launch) {
    const size_t own = launch % kStreams;
    const size_t previous = (launch + kStreams - 1) % kStreams;
    __tsan_release(&issued);
    __tsan_switch_to_fiber(streams[own], __tsan_switch_to_fiber_no_sync);
    __tsan_acquire(&issued);
    __tsan_acquire(&events[previous]);
    __tsan_read_range(outputs[previous].data(), sizeof(Buffer));
    __tsan_read_range(weights[launch % weights.size()].data(), sizeof(Buffer));
    __tsan_write_range(outputs[own].data(), sizeof(Buffer));
    __tsan_release(&events[own]);
    __tsan_switch_to_fiber(host, __tsan_switch_to_fiber_no_sync);
    if (launch % kLaunchesBetweenHostWaits != 0) continue;
    for (long& event : events) __tsan_acquire(&event);
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::printf("%.0f\n", kLaunches / taken.count());
}

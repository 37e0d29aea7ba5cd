// Threads hand work over, or only seem to.
#include <semaphore.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <condition_variable>
#include <future>
#include <latch>
#include <mutex>
#include <shared_mutex>

#include "capture/host/testdata/scenario.h"
#include "racecheck/annotate.h"

namespace racecheck::probe {
namespace {

// Passes the mutex, as a producer or a consumer that finds its condition true does.
struct Queue {
  void Put() {
    Take();
    condition.notify_one();
  }
  void Take() { const std::lock_guard guard(mutex); }

  std::mutex mutex;
  std::condition_variable condition;
};

void Send(int end) { EXPECT(write(end, "12345678", 8) == 8); }
void Receive(int end) {
  char bytes[8];
  EXPECT(read(end, bytes, sizeof bytes) == 8);
}

const Scenario kScenarios[] = {
    {"no_order", [] { InTurn([] { Work("first"); }, [] { Work("second"); }); }},
    {"join",
     [] {
       std::async(std::launch::async, [] { Work("first"); }).get();
       Work("second");
     }},
    {"async_not_awaited",
     [] {
       auto future = std::async(std::launch::async, [] { Work("first"), turn = 1; });
       Await(1);
       usleep(20'000);
       Work("second");
       future.get();
     }},
    {"mutex",
     [] {
       static std::mutex mutex;
       InTurn([] { Work("first"), (void)std::lock_guard(mutex); },
              [] { (void)std::lock_guard(mutex), Work("second"); });
     }},
    {"reader_then_writer",
     [] {
       static std::shared_mutex mutex;
       InTurn([] { Work("first"), (void)std::shared_lock(mutex); },
              [] { (void)std::lock_guard(mutex), Work("second"); });
     }},
    {"relay",
     [] {
       static Queue in, out;
       std::thread relay([] {
         Await(1);
         in.Take(), out.Put();
         turn = 2;
       });
       InTurn([] { Work("first"), in.Put(); }, [] { Await(2), out.Take(), Work("second"); });
       relay.join();
     }},
    {"many_threads",
     [] {
       for (int i = 0; i < 70; ++i) std::thread([] { Work("call"); }).join();
       static Queue queue;
       InTurn([] { Work("first"), queue.Put(); }, [] { queue.Take(), Work("second"); });
     }},
    {"condition",
     [] {
       std::mutex mutex;
       std::condition_variable condition;
       bool done = false;
       std::unique_lock lock(mutex);
       std::thread thread([&] {
         Work("first");
         const std::lock_guard guard(mutex);
         done = true;
         condition.notify_one();
       });
       condition.wait(lock, [&] { return done; });
       Work("second");
       thread.join();
     }},
    {"semaphore",
     [] {
       static sem_t semaphore;
       sem_init(&semaphore, 0, 0);
       InTurn([] { Work("first"), sem_post(&semaphore); },
              [] { sem_wait(&semaphore), Work("second"); });
     }},
    {"shared_semaphore",
     [] {
       sem_t semaphore;
       sem_init(&semaphore, 1, 0);
       Work("call"), sem_post(&semaphore), sem_wait(&semaphore);
     }},
    {"pipe",
     [] {
       static int ends[2];
       EXPECT(pipe(ends) == 0);
       char byte = 0;
       InTurn([] { EXPECT((Work("first"), write(ends[1], "x", 1)) == 1); },
              [&] { EXPECT(read(ends[0], &byte, 1) == 1 && (Work("second"), true)); });
     }},
    {"once",
     [] {
       static std::once_flag flag;
       InTurn([] { std::call_once(flag, Work, "first"); },
              [] { std::call_once(flag, Work, "never"), Work("second"); });
     }},
    {"ready_future",
     [] {
       std::promise<int> promise;
       std::future<int> future = promise.get_future();
       InTurn([&] { Work("first"), promise.set_value(1); }, [&] { future.get(), Work("second"); });
     }},
    {"barrier",
     [] {
       static pthread_barrier_t barrier;
       pthread_barrier_init(&barrier, nullptr, 2);
       std::thread thread([] { Work("first"), pthread_barrier_wait(&barrier); });
       pthread_barrier_wait(&barrier);
       Work("second");
       thread.join();
     }},
    {"openmp_regions",
     [] {
#pragma omp parallel for num_threads(2) schedule(static)
       for (int i = 0; i < 2; ++i) Work(i == 1 ? "first" : "call");
       Work("second");
     }},
    {"openmp_barrier",
     [] {
#pragma omp parallel num_threads(2)
       {
#pragma omp for schedule(static)
         for (int i = 0; i < 2; ++i) Work(i == 0 ? "first" : "call");
#pragma omp for schedule(static)
         for (int i = 0; i < 2; ++i) Work(i == 1 ? "second" : "call");
       }
     }},
    {"openmp_siblings",
     [] {
#pragma omp parallel for num_threads(2) schedule(static)
       for (int i = 0; i < 2; ++i) Await(i), Work(i == 0 ? "first" : "second"), turn = 1;
     }},
    {"busy_mutex",
     [] {
       static std::mutex mutex;
       const auto churn = [] {
         Work("call");
         for (int i = 0; i < 20'000; ++i) (void)std::lock_guard(mutex);
       };
       std::thread thread(churn);
       churn();
       thread.join();
     }},
    {"thread_exit",
     [] {
       struct Farewell {
         ~Farewell() { Work("first"); }
       };
       std::thread([] {
         const Farewell farewell;
         static std::once_flag flag;
         std::call_once(flag, pthread_exit, nullptr);
       }).join();
       Work("second");
     }},
    {"condition_without_a_wait",
     [] {
       static Queue queue;
       InTurn([] { Work("first"), queue.Put(); }, [] { queue.Take(), Work("second"); });
     }},
    {"condition_after_a_logger",
     [] {
       static std::mutex logger;
       Queue queue;
       InTurn([&] { Work("first"), (void)std::lock_guard(logger), queue.Put(); },
              [&] { (void)std::lock_guard(logger), queue.Take(), Work("second"); });
     }},
    {"logger_beside_a_condition",
     [] {
       static std::mutex logger;
       Queue queue;
       InTurn(
           [&] {
             queue.Take(), Work("first"), (void)std::lock_guard(logger),
                 queue.condition.notify_one();
           },
           [&] { (void)std::lock_guard(logger), Work("second"); });
     }},
    {"latch_that_blocks",
     [] {
       std::latch done(1);
       std::thread thread([&] { Work("first"), usleep(50'000), done.count_down(); });
       done.wait();
       Work("second");
       thread.join();
     }},
    {"future_that_blocks",
     [] {
       std::packaged_task<void()> task([] { Work("first"), usleep(50'000); });
       std::future<void> future = task.get_future();
       std::thread thread(std::move(task));
       future.get();
       Work("second");
       thread.join();
     }},
    {"future_never_read",
     [] {
       std::promise<int> promise;
       InTurn([&] { Work("first"), promise.set_value(1); }, [] { Work("second"); });
     }},
    {"once_without_work",
     [] {
       static std::once_flag flag;
       InTurn([] { Work("first"), std::call_once(flag, [] {}); },
              [] { std::call_once(flag, [] {}), Work("second"); });
     }},
    {"eventfd",
     [] {
       static const int kDone = eventfd(0, 0);
       eventfd_t count = 0;
       InTurn([] { Work("first"), eventfd_write(kDone, 1); },
              [&] { eventfd_read(kDone, &count), Work("second"); });
     }},
    {"other_eventfd",
     [] {
       static const int kDone = eventfd(0, 0);
       static const int kOther = eventfd(1, 0);
       InTurn([] { Work("first"), Send(kDone); }, [] { Receive(kOther), Work("second"); });
     }},
    {"socket",
     [] {
       static int ends[2];
       EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
       InTurn([] { Work("first"), Send(ends[0]); }, [] { Receive(ends[1]), Work("second"); });
     }},
    {"other_socket",
     [] {
       static int ends[2], others[2];
       EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
       EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, others) == 0);
       Send(others[0]);
       InTurn([] { Work("first"), Send(ends[0]); }, [] { Receive(others[1]), Work("second"); });
     }},
    {"task_that_is_reset",
     [] {
       std::packaged_task<void()> task([] { Work("first"); });
       std::future<void> future = task.get_future();
       InTurn([&] { task(), task.reset(); }, [&] { future.get(), Work("second"); });
       EXPECT(task.valid() && task.get_future().valid());
     }},
    {"stated",
     [] {
       InTurn([] { Work("first"), racecheck_release_flag(&turn); },
              [] { racecheck_acquire_flag(&turn), Work("second"); });
     }},
    {"stated_in_shared_memory",
     [] {
       // Two views of one flag, as two processes would have.
       const int file = memfd_create("flag", 0);
       EXPECT(ftruncate(file, kPage) == 0);
       const auto view = [&] { return mmap(nullptr, kPage, PROT_READ, MAP_SHARED, file, 0); };
       InTurn([&] { Work("first"), racecheck_release_flag(view()); },
              [&] { racecheck_acquire_flag(view()), Work("second"); });
     }},
};

}  // namespace

std::span<const Scenario> OrderScenarios() { return kScenarios; }

}  // namespace racecheck::probe

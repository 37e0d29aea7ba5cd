// What programs do around the common probe. The argument picks one; common_test.py reads its log.
#include <aio.h>
#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "capture/probe/common/probe.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace racecheck::probe {
namespace {

constexpr std::size_t kPage = 4096;

#define EXPECT(condition) \
  if (!(condition)) std::fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)

__attribute__((noinline)) void Work(const char* name) { Call(name).Log(log::Empty{}); }

char* Map(std::size_t size, int protection = PROT_READ | PROT_WRITE) {
  return static_cast<char*>(mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

char* Watch(char* memory, std::size_t size, Pages pages) {
  Call("allocate").Log(log::Allocate{Word(memory), size});
  WatchHost(memory, size, pages);
  return memory;
}

char* Pinned(std::size_t size) { return Watch(Map(size), size, Pages::kOwned); }
char Load(const char* address) { return *static_cast<const volatile char*>(address); }
void Store(char* address) { *static_cast<volatile char*>(address) = 1; }

// Forces a schedule by means that the probe cannot see.
std::atomic<int> turn{0};
void Await(int wanted) {
  while (turn < wanted) sched_yield();
}

// Runs `first` and then `second`, on two threads.
template <typename First, typename Second>
void InTurn(First first, Second second) {
  std::thread thread([&] {
    first();
    turn = 1;
  });
  Await(1);
  second();
  thread.join();
}

sigjmp_buf recovery;
char* pinned_for_handler = nullptr;

void Recover(int, siginfo_t* info, void*) {
  Store(pinned_for_handler);
  siglongjmp(recovery, info->si_code == SEGV_ACCERR ? 1 : 2);
}

void SetRecover(int flags = 0) {
  struct sigaction action = {};
  action.sa_sigaction = Recover;
  action.sa_flags = SA_SIGINFO | flags;
  sigaction(SIGSEGV, &action, nullptr);
}

int Recurse(int depth) {
  volatile char frame[1024] = {};
  return depth < 0 ? 0 : Recurse(depth + 1) + frame[0];
}

template <int kCaller>
__attribute__((noinline)) void Through() {
  Work("site");
  turn = kCaller;  // Not a tail call, and not the same code.
}

struct Scenario {
  std::string_view name;
  void (*run)();
};

const Scenario kScenarios[] = {
    {"pages",
     [] {
       char* memory = Pinned(kPage + 100);
       Load(memory + 7);
       Load(memory + 8);
       Store(memory + 9);
       Store(memory + kPage + 1);
       Work("call");
       Store(memory + 10);
       UnwatchHost(memory);
       Store(memory + kPage);
     }},
    {"hidden",
     [] {
       char* memory = Pinned(2 * kPage);
       {
         Call call("outer");
         Store(memory);
         Work("inner");
         std::thread([] { Work("helper"); }).join();
         const OpenHostMemory open(memory + kPage, 1);
         call.Log(log::Empty{});
       }
       Load(memory);
       Load(memory + kPage);
     }},
    {"registered",
     [] {
       char* memory = Map(4 * kPage, PROT_READ);
       Watch(memory + 96, 3 * kPage, Pages::kShared);
       Load(memory + 100);
       Load(memory + kPage);
       Store(memory + kPage);
     }},
    {"scattered",
     [] {
       char* memory = Pinned(80'000 * kPage);
       for (std::size_t page = 0; page < 80'000; page += 2) Load(memory + page * kPage);
     }},
    {"input_output",
     [] {
       char* memory = Pinned(32 * kPage);
       const int zero = open("/dev/zero", O_RDONLY);
       EXPECT(read(zero, memory + 1, 5000) == 5000);
       const iovec parts[] = {{memory, 3}, {memory + kPage, 4}};
       EXPECT(readv(zero, parts, 2) == 7);
       std::FILE* file = std::tmpfile();
       EXPECT(std::fwrite(memory, 4, 20'000, file) == 20'000);
       EXPECT(std::fseek(file, 0, SEEK_SET) == 0);
       EXPECT(std::fread(memory + 8, 4, 30'000, file) == 20'000);
       EXPECT(read(-1, memory, 1) == -1 && errno == EBADF);
       Load(memory);
     }},
    {"asynchronous_input",
     [] {
       aiocb request = {};
       request.aio_fildes = open("/dev/zero", O_RDONLY);
       request.aio_buf = Pinned(kPage);
       request.aio_nbytes = kPage;
       EXPECT(aio_read(&request) == 0);
       while (aio_error(&request) == EINPROGRESS) sched_yield();
       EXPECT(aio_return(&request) == kPage);
     }},
    {"input_while_others_call",
     [] {
       char* memory = Pinned(4 * kPage);
       int ends[2];
       EXPECT(pipe(ends) == 0);
       std::thread reader([&] { EXPECT(read(ends[0], memory, kPage) == 1); });
       for (int i = 0; i < 20; ++i) {
         Store(memory + 1);
         usleep(1000);
         Work("call");
       }
       EXPECT(write(ends[1], "x", 1) == 1);
       reader.join();
     }},
    {"own_handler",
     [] {
       SetRecover();
       pinned_for_handler = Pinned(3 * kPage);
       char* guard = Map(kPage, PROT_NONE);
       struct sigaction seen = {};
       sigaction(SIGSEGV, nullptr, &seen);
       EXPECT(seen.sa_sigaction == Recover);
       if (sigsetjmp(recovery, 1) == 0) EXPECT(Load(guard) < -128);
       Load(pinned_for_handler + kPage);
       signal(SIGSEGV, [](int) { _exit(7); });
       Load(pinned_for_handler + 2 * kPage);
       Load(guard);
     }},
    {"stack_overflow",
     [] {
       pinned_for_handler = Pinned(kPage);
       const stack_t stack = {Map(1 << 16), 0, 1 << 16};
       sigaltstack(&stack, nullptr);
       SetRecover(SA_ONSTACK);
       if (sigsetjmp(recovery, 1) == 0) EXPECT(Recurse(0) == 1);
     }},
    {"crash", [] { Pinned(kPage), Load(Map(kPage, PROT_NONE)); }},
    {"crash_in_handler",
     [] {
       Pinned(kPage);
       signal(SIGSEGV, [](int) { Load(Map(kPage, PROT_NONE)); });
       Load(Map(kPage, PROT_NONE));
     }},
    {"sent_signal",
     [] {
       Pinned(kPage);
       raise(SIGSEGV);
     }},
    {"blocked_signals",
     [] {
       sigset_t all, seen;
       sigfillset(&all);
       pthread_sigmask(SIG_BLOCK, &all, nullptr);
       char* memory = Pinned(kPage);
       std::thread([&] { Store(memory); }).join();
       pthread_sigmask(SIG_BLOCK, nullptr, &seen);
       EXPECT(sigismember(&seen, SIGSEGV) == 1);
     }},
    {"page_of_another_thread",
     [] {
       char* memory = Pinned(kPage);
       std::thread late([&] {
         Work("started");
         turn = 1;
         Await(2);
         usleep(1);
         Load(memory + 2);
       });
       Await(1);
       Load(memory + 1);
       turn = 2;
       late.join();
     }},
    {"sites",
     [] {
       for (int i = 0; i < 3; ++i) {
         Through<1>();
         Through<2>();
       }
     }},
    {"killed",
     [] {
       std::vector<std::thread> threads;
       while (threads.size() < 4) {
         threads.emplace_back([] {
           for (int i = 0; i < 5000; ++i) Work("call");
         });
       }
       for (std::thread& thread : threads) thread.join();
       raise(SIGKILL);
     }},
    {"fork_and_exec",
     [] {
       char* memory = Pinned(kPage);
       Work("parent");
       if (fork() == 0) {
         Store(memory);
         Work("child");
         execl("/proc/self/exe", "scenarios", "sites", nullptr);
       }
       wait(nullptr);
       Store(memory);
     }},
    {"full_disk",
     [] {
       const rlimit limit = {100'000, 100'000};
       setrlimit(RLIMIT_FSIZE, &limit);
       for (int i = 0; i < 5000; ++i) Work("call");
     }},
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
    {"readers",
     [] {
       static std::shared_mutex mutex;
       InTurn([] { Work("first"), (void)std::shared_lock(mutex); },
              [] { (void)std::shared_lock(mutex), Work("second"); });
     }},
    {"reader_then_writer",
     [] {
       static std::shared_mutex mutex;
       InTurn([] { Work("first"), (void)std::shared_lock(mutex); },
              [] { (void)std::lock_guard(mutex), Work("second"); });
     }},
    {"relay",
     [] {
       static std::mutex in, out;
       std::thread relay([] {
         Await(1);
         (void)std::lock_guard(in), (void)std::lock_guard(out);
         turn = 2;
       });
       InTurn([] { Work("first"), (void)std::lock_guard(in); },
              [] { Await(2), (void)std::lock_guard(out), Work("second"); });
       relay.join();
     }},
    {"many_threads",
     [] {
       for (int i = 0; i < 70; ++i) std::thread([] { Work("call"); }).join();
       static std::mutex mutex;
       InTurn([] { Work("first"), (void)std::lock_guard(mutex); },
              [] { (void)std::lock_guard(mutex), Work("second"); });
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
#if __has_include(<nvtx3/nvToolsExt.h>)
    {"nvtx",
     [] {
       nvtxRangePushW(L"sté€p 1");
       nvtxDomainHandle_t domain = nvtxDomainCreateA("model");
       nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
       attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
       attributes.message.registered = nvtxDomainRegisterStringA(domain, "layer 2");
       nvtxDomainRangePushEx(domain, &attributes);
       nvtxDomainRangePop(domain);
       nvtxRangeEnd(nvtxRangeStartA("load"));
       nvtxRangePop();
     }},
#endif
};

}  // namespace
}  // namespace racecheck::probe

int main(int argc, char** argv) {
  for (const auto& [name, run] : racecheck::probe::kScenarios) {
    if (argc != 2 || name != argv[1]) continue;
    run();
    return 0;
  }
  return 77;
}

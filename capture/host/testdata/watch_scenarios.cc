// The host uses watched memory.
#include <aio.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "capture/host/adapter.h"
#include "capture/host/testdata/scenario.h"

namespace racecheck::probe {
namespace {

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

constexpr std::uint64_t kStream = 7;

// As a virtual device does it.
const volatile int* FlagSetByCopy(int before = 0) {
  auto* flag = reinterpret_cast<int*>(Map(kPage));
  *flag = before;
  Watch(reinterpret_cast<char*>(flag), kPage, Pages::kOwned);
  Call call("copy");
  call.Announce(log::Probe::kVirtual);
  call.Log(log::Copy{.target = {kStream}, .to = {Word(flag)}, .width_bytes = sizeof *flag});
  *flag = 1;
  return flag;
}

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
       std::setvbuf(file, nullptr, _IONBF, 0);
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
    {"stepped",
     [] {
       char* memory = Pinned(kPage);
       Work("call");
       auto* words = reinterpret_cast<volatile std::uint32_t*>(memory);
       words[0] = 1;
       for (int i = 8; i < 40; ++i) words[i] = i;
       EXPECT(words[9] == 9);
       __atomic_fetch_add(words + 2, 1, __ATOMIC_RELAXED);
       EXPECT(words[2] == 1);
     }},
    {"rounds",
     [] {
       auto* words = reinterpret_cast<volatile std::uint32_t*>(Pinned(kPage));
       Work("call");
       for (volatile int round = 0; round < 2; round = round + 1) {
         words[0] = 1;
         words[8] = 1;
       }
     }},
    {"string_instructions",
     [] {
       char* memory = Pinned(4 * kPage);
       char* to = memory + 5;
       std::size_t count = 9000;
       asm volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(7) : "memory");
       EXPECT(to == memory + 9005 && count == 0);
       std::uint64_t copied[3] = {};
       std::uint64_t* target = copied;
       const char* from = memory + 8989;
       count = 3;
       asm volatile("rep movsq" : "+D"(target), "+S"(from), "+c"(count) : : "memory");
       EXPECT(copied[1] == 0x0707070707070707 && copied[2] == 0);
     }},
    {"neighbours",
     [] {
       char* memory = Map(kPage);
       Watch(memory + 64, 64, Pages::kShared);
       WatchHost(memory + 128, 64, Pages::kShared);
       Work("call");
       Store(memory);
       Store(memory + 64);
       // libc reads this lock's futex, and writes from this buffer, past every hook.
       auto* semaphore = reinterpret_cast<sem_t*>(memory + 256);
       sem_init(semaphore, 0, 0);
       const timespec past = {1, 0};
       EXPECT(sem_timedwait(semaphore, &past) == -1 && errno == ETIMEDOUT);
       std::FILE* file = std::tmpfile();
       std::setvbuf(file, memory + 512, _IOFBF, 512);
       EXPECT(std::fputs("text", file) >= 0 && std::fclose(file) == 0);
       UnwatchHost(memory + 64);
       Store(memory + 65);
       Store(memory + 128);
     }},
    {"any_system_call",
     [] {
       char* memory = Pinned(4 * kPage);
       const int zero = open("/dev/zero", O_RDONLY);
       EXPECT(mlock(memory, 4 * kPage) == 0);
       EXPECT(fstat(zero, reinterpret_cast<struct stat*>(memory + kPage)) == 0);
       long result = SYS_read;
       asm volatile("syscall"
                    : "+a"(result)
                    : "D"(zero), "S"(memory + 8), "d"(16)
                    : "rcx", "r11", "memory");
       EXPECT(result == 16);
       EXPECT(read(zero, nullptr, 1) == -1 && errno == EFAULT);
     }},
    {"children_and_signals",
     [] {
       char* memory = Pinned(kPage);
       static volatile int caught = 0;
       struct sigaction action = {};
       action.sa_handler = [](int) { caught = getppid() > 0 ? 1 : 2; };
       sigfillset(&action.sa_mask);
       for (const int number : {SIGUSR1, SIGTRAP, SIGSYS}) {
         caught = 0;
         EXPECT(sigaction(number, &action, nullptr) == 0 && raise(number) == 0 && caught == 1);
       }
       sigset_t all_but_one;
       sigfillset(&all_but_one);
       EXPECT(sigprocmask(SIG_BLOCK, &all_but_one, nullptr) == 0 && raise(SIGUSR1) == 0);
       sigdelset(&all_but_one, SIGUSR1);
       EXPECT(ppoll(nullptr, 0, nullptr, &all_but_one) == -1 && errno == EINTR);
       EXPECT(WEXITSTATUS(std::system("exit 3")) == 3);
       Store(memory);
     }},
    {"cancelled_read",
     [] {
       static char* memory = Pinned(kPage);
       static int ends[2];
       EXPECT(pipe(ends) == 0);
       std::thread reader([] {
         const std::shared_ptr<void> unwound(nullptr, [](void*) { turn = 2; });
         turn = 1;
         EXPECT(read(ends[0], memory, 1) == 2);
       });
       Await(1);
       usleep(20'000);
       pthread_cancel(reader.native_handle());
       reader.join();
       EXPECT(turn == 2);
     }},
    {"on_the_stack",
     [] {
       char tokens[64];
       Watch(tokens, sizeof tokens, Pages::kShared);
       Work("call");
       Store(tokens);
     }},
    {"beside_a_scripts_frames",
     [] {
       static char* page = Map(kPage);
       Watch(page, 64, Pages::kShared);
       FollowScripts([](ScriptFrame*, std::size_t) -> std::size_t {
         Load(page + 64);
         return 0;
       });
       Store(page);
     }},
    {"beside_the_signal_stack",
     [] {
       const stack_t stack = {Map(1 << 16), 0, (1 << 16) - 64};
       sigaltstack(&stack, nullptr);
       SetRecover(SA_ONSTACK);
       char* tokens = static_cast<char*>(stack.ss_sp) + stack.ss_size;
       Watch(tokens, 64, Pages::kShared);
       Work("call");
       Store(tokens);
     }},
    {"sweep_of_another_thread",
     [] {
       char* memory = Pinned(64 * kPage);
       InTurn(
           [&] {
             for (std::size_t i = 0; i < 64 * kPage; ++i) Load(memory + i);
           },
           [&] { Load(memory + 40 * kPage + 1); });
     }},
    {"spin_on_flag",
     [] {
       const volatile int* flag = FlagSetByCopy();
       while (*flag == 0) sched_yield();
     }},
    {"early_read_of_flag", [] { EXPECT(*FlagSetByCopy() == 0); }},
    {"loop_over_flag",
     [] {
       const volatile int* flag = FlagSetByCopy();
       int sum = 0;
       for (int i = 0; i < 100; ++i) sum += *flag;
       EXPECT(sum > 0);
     }},
    {"loop_up_to_a_count",
     [] {
       const volatile int* count = FlagSetByCopy(/*before=*/100);
       for (int i = 0; i < *count; ++i) turn = 0;
     }},
    {"slices_of_one_page",
     [] {
       char* memory = Pinned(kPage);
       const auto fill = [&](char* slice) {
         for (int i = 0; i < 20'000; ++i) {
           Store(slice);
           const OpenHostMemory open(slice, 1, OpenHostMemory::Users::kAllThreads);
         }
       };
       std::thread other(fill, memory + 1000);
       fill(memory);
       other.join();
     }},
    {"several_messages",
     [] {
       int ends[2];
       EXPECT(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0 && write(ends[0], "abc", 3) == 3);
       iovec part = {Pinned(kPage), kPage};
       mmsghdr message = {{.msg_iov = &part, .msg_iovlen = 1}};
       EXPECT(recvmmsg(ends[1], &message, 1, 0, nullptr) == 1);
     }},
    {"spin_with_a_query",
     [] {
       const volatile int* flag = FlagSetByCopy();
       while (*flag == 0) Call("query").Log(log::Synchronize{kStream});
     }},
    {"string_before_payload",
     [] {
       char* memory = Pinned(kPage);
       Work("call");
       EXPECT(std::strcmp(memory, "name") < 0);
     }},
    {"thread_older_than_the_watch",
     [] {
       static std::atomic<char*> memory;
       const int zero = open("/dev/zero", O_RDONLY);
       std::thread loader([zero] {
         turn = 1;
         while (memory == nullptr) {
         }
         EXPECT(pread(zero, memory, 8, 0) == 8);
       });
       Await(1);
       memory = Pinned(kPage);
       loader.join();
     }},
    {"free_after_failed_lookup",
     [] {
       Call("copy").Log(log::Copy{.from = {8}});
       EXPECT(dlopen("no such library", RTLD_NOW) == nullptr);
       std::free(std::malloc(1));
     }},
    {"flag_after_wait",
     [] {
       const volatile int* flag = FlagSetByCopy();
       Call("wait").Log(log::Synchronize{kStream});
       EXPECT(*flag == 1);
     }},
    {"freed_after_copy",
     [] {
       void* used = std::malloc(100);
       void* unused = std::malloc(100);
       Call("allocate").Log(log::Allocate{Word(used), 1});
       Call("copy").Log(log::Copy{.from = {Word(used) + 50}, .width_bytes = 8});
       std::free(unused);
       Work("call");
       std::free(used);
     }},
};

}  // namespace

std::span<const Scenario> WatchScenarios() { return kScenarios; }

}  // namespace racecheck::probe

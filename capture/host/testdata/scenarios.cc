// Runs one scenario. Those of the log itself are here.
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <vector>

#include "capture/host/testdata/scenario.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

namespace racecheck::probe {
namespace {

template <int kCaller>
__attribute__((noinline)) void Through() {
  Work("site");
  turn = kCaller;  // Not a tail call, and not the same code.
}

const Scenario kScenarios[] = {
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
  namespace probe = racecheck::probe;
  // With none left, the watch works as it does on a processor that has none.
  if (std::getenv("TAKE_ALL_KEYS") != nullptr) {
    while (pkey_alloc(0, 0) > 0) {
    }
  }
  for (const auto table : {std::span<const probe::Scenario>(probe::kScenarios),
                           probe::WatchScenarios(), probe::OrderScenarios()}) {
    for (const auto& [name, run] : table) {
      if (argc != 2 || name != argv[1]) continue;
      run();
      return 0;
    }
  }
  return 77;
}

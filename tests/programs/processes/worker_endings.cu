// For endings_test.py. A launcher ignores how its worker ends, which $ENDING decides.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <thread>

#include "kernels.h"

void Work() {
  Produce(nullptr, NewArray());
  CHECK(cudaDeviceSynchronize());
}

void Race() {
  float* x = NewArray();
  Produce(NewStream(), x);
  Consume(NewStream(), x, NewArray());
}

void Limit(int resource, rlim_t most) {
  const rlimit limit = {most, most};
  CHECK(setrlimit(resource, &limit));
}

void BeforeAnyCall(const std::string& ending) {
  if (ending == "helper_killed") {
    std::thread([] {}).join();  // So that it has a log.
    std::raise(SIGKILL);
  }
  if (ending == "helper_without_room") {
    Limit(RLIMIT_FSIZE, 0);
    std::thread([] {}).join();
    std::exit(0);
  }
  if (ending == "no_room") Limit(RLIMIT_FSIZE, 0);
  if (ending == "no_descriptors") Limit(RLIMIT_NOFILE, 0);
}

void AfterWork(const std::string& ending) {
  if (ending == "exit") std::exit(0);
  if (ending == "_exit") _exit(0);
  if (ending == "quick_exit") std::quick_exit(0);
  if (ending == "exec") execlp("true", "true", nullptr);
  if (ending == "exec_with_variables") {
    const char* variables[] = {"CODE=0", nullptr};
    execle("/bin/sh", "sh", "-c", "echo code is $CODE", nullptr, variables);
  }
  if (ending.rfind("failed_exec", 0) == 0) execl("/no/such/program", "absent", nullptr);
  if (ending.rfind("vfork", 0) == 0 && vfork() == 0) _exit(0);
  if (ending == "late_race") std::atexit(Race);
  if (ending == "busy_thread") {
    std::thread([stream = NewStream()] {
      for (;;) cudaStreamQuery(stream);
    }).detach();
    usleep(2000);
    _exit(0);
  }
  if (ending == "room_runs_out") {
    Limit(RLIMIT_FSIZE, 0);
    for (int i = 0; i < 20000; ++i) CHECK(cudaDeviceSynchronize());
  }
  if (ending == "log_removed") {
    const std::string log = "/" + std::to_string(getpid()) + "-0.rcring";
    std::filesystem::remove(std::getenv("RACECHECK_LOG_DIR") + log);
    for (int i = 0; i < 20000; ++i) CHECK(cudaDeviceSynchronize());
  }
  if (ending == "fail") std::exit(7);
  if (ending == "exit_143_unasked") std::exit(143);
  if (ending == "terminate") std::raise(SIGTERM);
  if (ending == "crash_at_exit") std::atexit(std::abort);
  if (ending.find("kill") != std::string::npos) std::raise(SIGKILL);
}

int main() {
  const std::string ending = std::getenv("ENDING") ? std::getenv("ENDING") : "";
  const pid_t worker = fork();
  CHECK(worker < 0);
  if (worker == 0) BeforeAnyCall(ending);
  if (worker != 0) CHECK(waitpid(worker, nullptr, 0) != worker);
  Work();
  if (worker == 0) AfterWork(ending);
}

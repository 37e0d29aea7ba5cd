#include "tests/bench/measure.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <protozero/pbf_reader.hpp>

#include "trace/trace.pb.h"
#include "trace/write/writer.h"

namespace racecheck::bench {
namespace {

void WithFields(const std::filesystem::path& trace,
                const std::function<void(protozero::pbf_reader)>& use) {
  const size_t size = std::filesystem::file_size(trace);
  const int file = open(trace.c_str(), O_RDONLY);
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file, 0);
  if (bytes == MAP_FAILED) Die("cannot read " + trace.string());
  use({static_cast<const char*>(bytes), size});
  munmap(bytes, size);
  close(file);
}

}  // namespace

void Die(const std::string& message) {
  std::fprintf(stderr, "bench: %s\n", message.c_str());
  std::exit(2);
}

// A spawned child would report this process's peak memory as its own; a forked one does not.
Usage Run(const std::vector<std::string>& command, int exit_code,
          const std::function<void(int)>& feed) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  std::array<int, 2> input{};
  std::array<int, 2> output{};
  if (pipe2(input.data(), O_CLOEXEC) != 0 || pipe2(output.data(), O_CLOEXEC) != 0) Die("no pipe");

  const auto start = std::chrono::steady_clock::now();
  const pid_t child = fork();
  if (child == 0) {
    dup2(input[0], STDIN_FILENO);
    dup2(output[1], STDOUT_FILENO);
    if (exit_code == 2) dup2(output[1], STDERR_FILENO);  // The refusal is expected.
    execvp(words[0], words.data());
    _exit(127);
  }
  close(input[0]);
  close(output[1]);
  if (feed) feed(input[1]);
  close(input[1]);
  Usage usage;
  std::array<char, 4096> bytes{};
  for (ssize_t got = 0; (got = read(output[0], bytes.data(), bytes.size())) > 0;) {
    usage.output.append(bytes.data(), got);
  }
  close(output[0]);

  int status = 0;
  rusage used{};
  if (wait4(child, &status, 0, &used) != child || !WIFEXITED(status) ||
      WEXITSTATUS(status) != exit_code) {
    Die(command.front() + " " + command.back() + " did not exit with " + std::to_string(exit_code));
  }
  const auto seconds = [](timeval time) { return time.tv_sec + time.tv_usec / 1e6; };
  usage.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  usage.cpu_seconds = seconds(used.ru_utime) + seconds(used.ru_stime);
  usage.mebibytes = used.ru_maxrss / 1024.0;
  return usage;
}

double ParseSeconds(const std::filesystem::path& folder) {
  std::clock_t ticks = 0;
  v1::Op op;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    WithFields(entry, [&](protozero::pbf_reader fields) {
      ticks -= std::clock();
      while (fields.next(v1::Trace::kOpFieldNumber)) {
        const protozero::data_view view = fields.get_view();
        if (!op.ParseFromArray(view.data(), static_cast<int>(view.size())))
          Die("an op is malformed");
      }
      ticks += std::clock();
    });
  }
  return static_cast<double>(ticks) / CLOCKS_PER_SEC;
}

void RelabelAsVersion1(const std::filesystem::path& trace) {
  WithFields(trace, [&](protozero::pbf_reader fields) {
    std::filesystem::remove(trace);
    const int file = open(trace.c_str(), O_WRONLY | O_CREAT, 0644);
    trace::Writer writer(trace::DescriptorSink(file));
    while (fields.next() && fields.tag() != v1::Trace::kFooterFieldNumber) {
      const uint32_t number = fields.tag();
      std::string payload = fields.get_string();
      if (v1::Header header; number == trace::kHeaderField && header.ParseFromString(payload)) {
        header.set_version(1);
        payload = header.SerializeAsString();
      }
      writer.Append(number, payload);
    }
    if (writer.Finish()) Die("cannot write " + trace.string());
    close(file);
  });
}

}  // namespace racecheck::bench

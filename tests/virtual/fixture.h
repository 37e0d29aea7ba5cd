// What the tests of the virtual CUDA runtime share. They call it through the toolkit's own headers,
// and look at what it returns, what it leaves in memory and what it logs.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "capture/host/probe.h"
#include "capture/log/reader.h"
#include "capture/log/records.h"

// As plain numbers, since gtest's macros are slow to compile and every library's success is 0.
#define OK(call) Returns((call), 0, __LINE__)
#define FAILS(call, code) Returns((call), (code), __LINE__)

namespace racecheck::virtual_gpu {

using probe::Word;

template <typename Record>
struct Logged : Record {
  log::RecordHeader header;
  std::string tail;
};

class VirtualCuda : public testing::Test {
 protected:
  VirtualCuda() : before_(Records(ReadLog()).size()) {
    cudaSetDevice(0);
    cudaGetLastError();
    cudaStreamCreate(&stream_);
    cudaStreamCreate(&side_);
    cudaEventCreate(&event_);
  }

  static void Returns(int code, int expected, int line) {
    if (code != expected)
      ADD_FAILURE() << "line " << line << ": got " << code << ", not " << expected;
  }

  template <typename T = int>
  static T* OnDevice(std::size_t count) {
    void* memory = nullptr;
    OK(cudaMalloc(&memory, count * sizeof(T)));
    return static_cast<T*>(memory);
  }

  static std::vector<int> Download(const int* memory, std::size_t count) {
    std::vector<int> values(count, -1);
    OK(cudaMemcpy(values.data(), memory, count * sizeof(int), cudaMemcpyDeviceToHost));
    return values;
  }

  static int* Upload(const std::vector<int>& values) {
    int* memory = OnDevice(values.size());
    OK(cudaMemcpy(memory, values.data(), values.size() * sizeof(int), cudaMemcpyHostToDevice));
    return memory;
  }

  // This test's records of one type.
  template <typename Record>
  std::vector<Logged<Record>> All() const {
    const std::string bytes = ReadLog();
    const std::vector<log::Record> records = Records(bytes);
    std::vector<Logged<Record>> found;
    for (std::size_t i = before_; i < records.size(); ++i) {
      if (records[i].header.type != Record::kType) continue;
      // A slow wait is logged on entry too.
      if (Record::kType == log::Type::kSynchronize && records[i].As<log::Synchronize>().entering)
        continue;
      found.push_back({records[i].As<Record>(), records[i].header, std::string(records[i].tail)});
    }
    return found;
  }

  template <typename Record>
  Logged<Record> Last() const {
    const auto all = All<Record>();
    return all.at(all.size() - 1);
  }

  cudaStream_t stream_ = nullptr;
  cudaStream_t side_ = nullptr;
  cudaEvent_t event_ = nullptr;

 private:
  static std::string ReadLog() {
    std::ostringstream bytes;
    bytes << std::ifstream(racecheck_probe_log_path(testing::TempDir().c_str())).rdbuf();
    return bytes.str();
  }

  static std::vector<log::Record> Records(const std::string& bytes) {
    std::vector<log::Record> records;
    log::Reader reader(bytes);
    while (const auto record = reader.Next()) records.push_back(*record);
    return records;
  }

  std::size_t before_;
};

}  // namespace racecheck::virtual_gpu

// Prints a raw log, one short line for each record that common_test.py looks at.
#include <cstdio>
#include <fstream>
#include <iterator>
#include <map>
#include <string>

#include "capture/log/reader.h"
#include "capture/log/records.h"

namespace racecheck::log {
namespace {

void Describe(const std::string& bytes) {
  std::map<std::uint32_t, std::string> sites;
  std::uint64_t base = 0;
  Reader reader(bytes);
  while (const std::optional<Record> record = reader.Next()) {
    std::string_view tail = record->tail;
    std::string text;
    switch (record->header.type) {
      case Type::kSite:
        Take<std::uint64_t>(tail, record->As<Site>().frames);
        sites[record->As<Site>().id] = tail;
        continue;
      case Type::kAllocate:
        base = record->As<Allocate>().address;
        continue;
      case Type::kEmpty:
        text = sites.at(record->header.site);
        if (text == "site") text += std::to_string(record->header.site);
        break;
      case Type::kHostAccess: {
        const auto access = record->As<HostAccess>();
        text = access.write != 0 ? "write" : "read";
        if (access.atomic != HostAccess::kPlain) text = "atomic";
        constexpr const char* kFlagReads[] = {"early read", "spin", "undecided read"};
        if (access.flag != 0 || access.reads == HostAccess::kSpin) text = kFlagReads[access.reads];
        if (access.size != 0) {
          text += " " + std::to_string(access.address - base) + "+" + std::to_string(access.size);
        }
        if (access.open_size == 0) break;
        text += " in " + std::to_string(access.open_address - base) + "+" +
                std::to_string(access.open_size);
        break;
      }
      case Type::kHostSync: {
        const auto sync = record->As<HostSync>();
        constexpr const char* kVerbs[] = {"release ", "acquire ", "pair "};
        text = std::string(kVerbs[sync.what]) + (sync.mutex != 0 ? "mutex:" : "") +
               (sync.promised != 0 ? "promised:" : "") + (sync.shared != 0 ? "shared:" : "") +
               std::to_string(sync.object);
        break;
      }
      case Type::kHostMemory:
        if (record->As<HostMemory>().what != HostMemory::kFreed) continue;
        text = "free " + std::to_string(record->As<HostMemory>().address - base);
        break;
      case Type::kThread: {
        constexpr const char* kVerbs[] = {"create ", "join ", "exit ", "name ", "spawn ", "reap "};
        text = kVerbs[record->As<Thread>().what] + std::to_string(record->As<Thread>().other);
        break;
      }
      case Type::kRange:
        text = "range " + std::to_string(record->As<Range>().what) + " " + std::string(tail);
        break;
      case Type::kUnmodelled:
        text = "unmodelled " + std::string(tail);
        break;
      default:
        continue;
    }
    std::printf("%u %s\n", record->header.thread, text.c_str());
  }
  if (reader.damaged()) std::puts("0 damaged");
  if (ReadFileHeader(bytes)->lost != 0) std::puts("0 lost");
}

}  // namespace
}  // namespace racecheck::log

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::ifstream file(argv[1], std::ios::binary);
  racecheck::log::Describe({std::istreambuf_iterator<char>(file), {}});
}

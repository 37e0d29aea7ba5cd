// Runs a fuzz target on its seeds, and on damaged copies that are the same on every run.
//
//   NAME_test MUTATIONS SEED...
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {
namespace {

void Damage(std::string& bytes, const std::string& donor, std::mt19937_64& random) {
  constexpr std::array kExtremes = {"\xff\xff\xff\xff\xff\xff\xff\x7f", "18446744073709551615",
                                    "-1", "4294967296", "0"};
  const size_t at = random() % (bytes.size() + 1);
  const size_t length = 1 + random() % 16;
  switch (random() % 6) {
    case 0:
      bytes.resize(at);
      break;
    case 1:
      bytes.erase(at, length);
      break;
    case 2:
      bytes.insert(at, donor, random() % (donor.size() + 1), 4 * length);
      break;
    case 3:
      bytes.replace(at, random() % 9, kExtremes[random() % kExtremes.size()]);
      break;
    default:
      if (at < bytes.size()) bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
  }
}

// A copy of the exact size lets a sanitizer see a read past its end.
bool Run(const std::string& bytes) {
  const std::vector<char> exact(bytes.begin(), bytes.end());
  return Fuzz({exact.data(), exact.size()});
}

int Main(const std::vector<std::string>& words) {
  Require(words.size() >= 2, "the arguments are MUTATIONS SEED...");
  std::vector<std::string> seeds;
  size_t accepted = 0;
  for (size_t i = 1; i < words.size(); ++i) {
    std::ifstream file(words[i], std::ios::binary);
    Require(file.good(), words[i] + " can be read");
    seeds.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    accepted += Run(seeds.back()) ? 1 : 0;
  }
  Require(accepted > 0, "some seed is accepted");

  std::mt19937_64 random(1);
  const size_t mutations = std::stoul(words[0]);
  for (size_t i = 0; i < mutations; ++i) {
    std::string bytes = seeds[i % seeds.size()];
    for (size_t left = 1 + random() % 3; left > 0; --left) {
      Damage(bytes, seeds[random() % seeds.size()], random);
    }
    Run(bytes);
  }
  std::printf("%zu of %zu seeds accepted; %zu mutations\n", accepted, seeds.size(), mutations);
  return 0;
}

}  // namespace
}  // namespace racecheck::fuzz

int main(int argc, char** argv) { return racecheck::fuzz::Main({argv + 1, argv + argc}); }

#include "tests/footprint/random_kernel.h"

#include <initializer_list>
#include <random>
#include <vector>

namespace racecheck::footprint {
namespace {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int64_t Below(uint64_t bound) { return static_cast<int64_t>(random_() % bound); }

  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }

 private:
  std::mt19937_64 random_;
};

// Expands patterns in which $ and a letter stand for something random:
//   E an index, L a leaf, D a positive divisor, N a bound, K a small constant, C a condition,
//   A an access, B a block, T an integer type, V the variable being declared,
//   S the barrier after which the shared table may be read.
// `plain` kernels keep to what is mostly exact; the others also have what is hard to follow.
class Writer {
 public:
  explicit Writer(uint64_t seed) : dice_(seed), plain_(seed % 2 == 0) {}

  std::string Expand(std::string_view pattern, int depth) {
    const size_t outer_variables = variables_.size();
    std::string declared;
    std::string text;
    for (size_t i = 0; i < pattern.size(); ++i) {
      if (pattern[i] != '$') {
        text += pattern[i];
      } else if (pattern[++i] == 'V') {
        if (declared.empty()) declared = "v" + std::to_string(names_++);
        text += declared;
      } else if (pattern[i] == 'B') {
        if (!declared.empty()) variables_.push_back(declared);
        text += Block(depth + 1);
      } else {
        text += Part(pattern[i], depth);
      }
    }
    variables_.resize(outer_variables);
    return text;
  }

 private:
  using Choices = std::initializer_list<const char*>;

  const char* Choose(Choices plain, Choices hard) {
    return dice_.Pick(plain_ || dice_.Below(3) != 0 ? plain : hard);
  }

  std::string Part(char kind, int depth) {
    switch (kind) {
      case 'E':
        return Index(dice_.Below(plain_ ? 3 : 4));
      case 'L':
        return Leaf();
      case 'D':
        return dice_.Pick({"p", "q", "2", "3", "4", "7", "32", "(int)(blockDim.x)"});
      case 'N':
        return dice_.Pick({"n", "n", "m", "p", "q", "5", "n - 1", "p * q"});
      case 'K':
        return std::to_string(1 + dice_.Below(5));
      case 'S':
        has_table_ = true;
        return "__syncthreads();";
      case 'T':
        return dice_.Pick({"int", "int", "unsigned", "long", "size_t"});
      case 'C':
        return Expand(Choose({"$E < $N", "$E < $N", "$L < $N", "$E >= $N", "$L % $D == 0",
                              "$L == $K - 1", "p > q", "$L < $N && $L < $N"},
                             {"$E != $E", "$E <= $E", "data[$L] > 20", "($C) || ($C)", "$E & $K",
                              "(unsigned)($E - $N) < (unsigned)($N)", "__any_sync(~0U, $L == $K)"}),
                      depth);
      default:
        return Expand(
            Choose({"out[$E] = sum;", "out[$E] = sum;", "sum += in[$E];", "sum += in[$E];",
                    "out[$E] += 1;", "atomicAdd(sums + ($E), 1.0f);", "((char*)out)[$E] = sum;",
                    "((int4*)out)[$E] = make_int4(sum, 0, 0, 0);", "Put(out + ($E), $L);"},
                   {"(($C) ? out : in)[$E] = sum;", "sum += atomicMax(out + ($E), 3);",
                    "if ($C) return;", "spill[(unsigned)($L) % 4] = $E;", "cursor += $E;",
                    "*cursor++ = sum;", "carried += $E;", "carried = $E;", "out[carried] = sum;",
                    "cudaGridDependencySynchronize();", "if ($C) cursor = in;"}),
            depth);
    }
  }

  std::string Leaf() {
    if (has_table_ && !plain_ && dice_.Below(8) == 0) {
      return dice_.Pick({"table[t]", "table[0]", "table[threads - 1 - t]", "table[x % threads]"});
    }
    if (!variables_.empty() && dice_.Below(2) == 0) {
      return variables_[dice_.Below(variables_.size())];
    }
    return Expand(Choose({"x", "x", "x", "y", "(int)(threadIdx.x)", "(int)(blockIdx.x)",
                          "threadIdx.y", "blockIdx.z", "m", "$K"},
                         {"data[x]", "carried", "spill[x & 3]", "wide", "-x", "threadIdx.x",
                          "__shfl_down_sync(~0U, x, $K)", "((unsigned char*)data)[y]"}),
                  0);
  }

  // In these patterns, @ is a smaller index.
  std::string Index(int64_t size) {
    if (size == 0) return Leaf();
    const std::string pattern = Expand(
        Choose({"@ + @", "@ * $N + @", "@ * $D + $L", "@ * $K", "@ + $N", "$N - @", "@ / $D",
                "@ % $D", "($T)(@)", "@ >> $K", "@ & 7", "min((long)(@), (long)($N))"},
               {"@ * @", "@ - @", "@ ^ @", "@ | $K", "@ & ~3", "@ << $K", "(short)(@ * 5000)",
                "(unsigned char)(@ * 9)", "abs((int)(@))", "max((int)(@), (int)(@))",
                "@ < $N ? @ : @", "@ / (1 + (unsigned)(@) % 5)", "__popc(@)",
                "(int)(0.7f * (int)(@))", "Triple(@)", "__umulhi(@, 0x55555556)", "1 << (@ & 7)"}),
        0);
    std::string text = "(";
    for (const char c : pattern) text += c == '@' ? Index(dice_.Below(size)) : std::string(1, c);
    return text + ")";
  }

  std::string Block(int depth) {
    std::string text = "{\n";
    for (int64_t left = 1 + dice_.Below(depth == 1 ? 3 : 2); left > 0; --left) {
      const bool nests = depth < 4 && dice_.Below(depth + 1) == 0;
      const char* pattern =
          !nests ? "$A"
                 : Choose({"if ($C) $B", "if ($C) $B else $B", "{ const $T $V = $E; $B }",
                           "for ($T $V = 0; $V < $D; ++$V) $B",
                           "for ($T $V = x; $V < n; $V += gridDim.x * blockDim.x) $B",
                           "for (int $V = threadIdx.x; $V < $N; $V += $D) $B",
                           "for (int $V = $N; $V > 0; $V -= $D) $B"},
                          {"for (int $V = 0; $V < (int)($L) % 9; ++$V) $B",
                           "for (int $V = 1; $V < $N; $V *= 2) $B",
                           "for (int $V = 0; $V != $D; ++$V) { if ($C) break; $B }",
                           "for (int $V = 0; $V < $D; ++$V) { if ($C) continue; $B }",
                           "switch ($E) { case 0: $B case 1: $B break; case 3: $A }"});
      text += std::string(2 * depth, ' ') + Expand(pattern, depth) + "\n";
    }
    return text + std::string(2 * depth - 2, ' ') + "}";
  }

  Dice dice_;
  bool plain_;
  bool has_table_ = false;
  std::vector<std::string> variables_;
  int names_ = 0;
};

std::string NameOf(uint64_t seed) { return "seed_" + std::to_string(seed); }

}  // namespace

std::string RandomKernelPrelude() {
  return R"(__device__ __noinline__ void Put(int* out, int i) { out[i] = i; }
__device__ __noinline__ int Triple(int i) { return 3 * i; }
)";
}

std::string RandomKernel(uint64_t seed) {
  return "extern \"C\" __global__ void " + NameOf(seed) +
         Writer(seed).Expand(R"((
    int* in, int* out, float* sums, const int* data, int n, int m, int p, int q, long wide) {
const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
int sum = 0, carried = 0, spill[4] = {0, 1, 2, 3}, *cursor = out;
const int t = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
__shared__ int table[192];
table[t] = $E;
if (m > 15) { __syncthreads(); if ($C) table[threads - 1 - t] = $E; }
$S
$B
sums[-1] = sum;
}
)",
                             0);
}

Call RandomCall(uint64_t seed, uint64_t launch) {
  Dice dice(seed * 1000 + launch);
  auto side = [&](std::initializer_list<uint32_t> sizes) { return dice.Pick(sizes); };
  return {NameOf(seed),
          {side({1, 2, 3, 5}), side({1, 1, 2}), side({1, 1, 1, 3})},
          {side({1, 3, 8, 20, 32, 64}), side({1, 1, 1, 2, 3}), 1},
          {kA + 16 * dice.Below(3), dice.Below(8) == 0 ? kA : kB, kC, dice.Pick({kD, kD, kIota}),
           dice.Below(dice.Pick({10, 100, 300})), dice.Below(40) - 8, 1 + dice.Below(12),
           1 + dice.Below(6), dice.Below(2000) - 1000}};
}

}  // namespace racecheck::footprint

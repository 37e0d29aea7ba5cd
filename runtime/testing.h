// What the runtime's tests share.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "common/status.h"
#include "runtime/device/cpu_backend.h"
#include "runtime/engine.h"

namespace racecheck::runtime {

inline std::string Folder(const std::string& family) { return "runtime/testdata/" + family; }

// Wide enough that a GPU's selector splits K, and does so differently for different batches.
inline Model WideModel() {
  return RandomModel(R"({"model_type": "llama", "vocab_size": 256, "num_hidden_layers": 2,
      "hidden_size": 192, "intermediate_size": 3072, "num_attention_heads": 3})")
      .value();
}

struct Session {
  Session(const Model& model, const RunOptions& options, const std::string& trace = "",
          TraceLevel level = TraceLevel::kLaunch)
      : machine(Machine::Open(NewCpuBackend(options.threads),
                              options.stages * options.tensor_parallel, trace, level)
                    .value()),
        engine(Engine::Create(*machine, model, MakePlan(model, options).value()).value()) {}

  // Feeds request 0 alone.
  absl::StatusOr<Logits> Feed(std::span<const int32_t> tokens) const {
    const Input input{0, tokens};
    ASSIGN_OR_RETURN(const std::vector<Logits> logits, engine->Feed({&input, 1}));
    return logits.front();
  }

  std::unique_ptr<Machine> machine;
  std::unique_ptr<Engine> engine;
};

}  // namespace racecheck::runtime

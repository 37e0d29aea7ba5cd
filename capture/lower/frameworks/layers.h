// The layers of a framework's model, from the paths of its parameters, such as
// "model.layers.3.mlp.weight". Work belongs to the layer whose parameters it reads.
//
// The plan is where those parameters are. The program has not stated it, and a healthy one may hold
// several models or use part of one. So a job gets a plan only at its end, if it has plainly run
// one model that is split over devices.
//
// Nothing says where a pass through the model begins. So for the order of layers the whole run is
// one step. Empty ops carry it, or reports would put all work in step 0.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "capture/lower/output/trace_out.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

// One process's part of a list of layers.
struct LayerStack {
  struct Layer {
    std::set<std::string_view> parameters;  // Their paths inside the layer.
    std::set<uint32_t> devices;
    std::optional<size_t> turn;  // How many layers had run before it first did.
  };

  std::string_view path;  // "model.layers"
  std::map<uint32_t, Layer> layers;
  size_t parameter_count = 0;
  size_t layers_run = 0;
  std::shared_ptr<LayerStack> successor;  // The next with its path.
};

struct JobLayers {
  struct Part {
    // The first stack in a matrix product, of those that no other is larger than.
    std::shared_ptr<LayerStack> model;
    bool sends_or_receives = false;
    bool uses_graphs = false;
  };

  // Nothing unless the checker can judge it without a false alarm.
  std::optional<capture::LayerPlan> Plan() const;

  std::deque<Part> parts;       // One for each process.
  bool has_own_labels = false;  // The program names its steps or layers, or states a plan.
};

class Layers {
 public:
  Layers(JobLayers& job, TraceOut& out) : job_(job), part_(job.parts.emplace_back()), out_(out) {}

  // `path` must outlive the job.
  void AddParameter(BufferId buffer, std::string_view path);
  void Label(const Work& work, Task& task);

 private:
  struct Place {
    std::shared_ptr<LayerStack> stack;
    uint32_t layer = 0;
  };

  // Null unless it reads the parameters of just one layer of the model.
  const Place* PlaceOf(const Op& op) const;

  JobLayers& job_;
  JobLayers::Part& part_;
  TraceOut& out_;
  std::map<std::string_view, std::shared_ptr<LayerStack>> latest_;  // By path.
  std::map<BufferId, Place> places_;
  size_t most_parameters_ = 0;
  std::optional<uint32_t> last_run_;
};

}  // namespace racecheck::lower

// The layers of a framework's model, from the paths of its parameters, such as
// "model.layers.3.mlp.weight". Work belongs to the layer whose parameters it reads.
//
// The plan is where those parameters are. The program has not stated it, and a healthy one may hold
// several models or use part of one. So a job gets a plan only at its end, if it has plainly run
// one model that is split over devices. If it is split and gets none, a note says why.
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

#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

// One process's part of a list of layers.
struct LayerStack {
  struct Layer {
    std::set<uint32_t> Devices() const;

    std::map<std::string_view, uint32_t> parameters;  // The device of each path inside the layer.
    std::optional<size_t> turn;  // How many layers had run before it first did.
  };

  std::string_view path;  // "model.layers"
  std::map<uint32_t, Layer> layers;
  size_t parameter_count = 0;  // Of those that are alive.
  size_t layers_run = 0;
  bool shares_parameters = false;  // Among its layers.
  bool is_split_late = false;      // A part went to another device after it had begun to run.
  std::shared_ptr<LayerStack> successor;  // The next with its path.
};

struct JobLayers {
  struct Part {
    // The first stack in a matrix product, of those that no other is larger than.
    std::shared_ptr<LayerStack> model;
    std::string_view split_path;  // Of a stack that has lain on several devices.
    bool sends_or_receives = false;
    bool uses_graphs = false;
  };

  // Adds the plan if the checker can judge it without a false alarm. One file does so for the job.
  void StatePlan(bool has_window, TraceOut& out, Remarks& remarks) const;

  std::deque<Part> parts;       // One for each process.
  bool has_own_labels = false;  // The program names its steps or layers, or states a plan.
};

class Layers {
 public:
  Layers(JobLayers& job, TraceOut& out) : job_(job), part_(job.parts.emplace_back()), out_(out) {}

  // `path` must outlive the job.
  void AddParameter(BufferId buffer, std::string_view path);
  // It may be any buffer.
  void DropParameter(BufferId buffer);
  void Label(const Work& work, Task& task);

 private:
  struct Place {
    std::shared_ptr<LayerStack> stack;
    uint32_t layer = 0;
    std::string_view path;
  };

  // The one that a parameter with a new buffer belongs to.
  std::shared_ptr<LayerStack> StackFor(std::string_view path, uint32_t device);
  bool IsLargest(const LayerStack& stack) const;
  // Null unless it reads the parameters of just one layer of the model.
  const Place* PlaceOf(const Op& op) const;

  JobLayers& job_;
  JobLayers::Part& part_;
  TraceOut& out_;
  std::map<std::string_view, std::shared_ptr<LayerStack>> latest_;  // By path.
  std::map<BufferId, Place> places_;
  std::map<std::string_view, std::shared_ptr<LayerStack>> vacated_;  // By a parameter's path.
  std::set<const LayerStack*> alive_;                                // Those that have places.
  std::optional<uint32_t> last_run_;
};

}  // namespace racecheck::lower

#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "faults/stage.h"
#include "sim/fabric/frame.h"
#include "sim/fabric/graph.h"

namespace uroce::sim::fabric {

// Brings the frames of each edge that has faults to a fault stage. A host stands for a process.
class LinkFaults {
 public:
  struct Outcome {
    absl::InlinedVector<std::pair<Frame*, Picos>, 2> arrivals;  // Each with its extra delay.
    bool marked = false;
  };

  // Says why a link can't have these faults, or nothing.
  static std::string Check(std::span<const std::string> specs, const Graph& graph);

  LinkFaults(const Graph& graph, uint64_t seed);

  bool On(uint32_t edge) const { return stages_[edge] != nullptr; }
  // Takes the frame.
  Outcome Apply(uint32_t edge, Picos now, Frame* frame, FrameStore& pool);
  // Frees what is known of the connection that this QP answers on.
  void Forget(uint32_t host, uint32_t qp);

 private:
  const Graph& graph_;
  std::vector<std::unique_ptr<faults::Stage>> stages_;               // By edge.
  absl::flat_hash_map<uint64_t, std::vector<uint32_t>> edges_seen_;  // By flow.
  FrameBuffer buffer_{};
};

}  // namespace uroce::sim::fabric

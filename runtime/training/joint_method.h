#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executor/instance.h"

namespace rushlight {

// A dense tensor in an instance's state, under its name in the model.
struct Weight {
  std::string name;
  Tensor tensor;
};

// A method that computes a loss and its gradients in one run, as the file's training getters describe it.
struct JointMethod {
  // Fails with InvalidProgram unless the parameters are float32 and no two weights overlap.
  static Result<JointMethod> find(Instance& instance, std::string_view name);

  // The parameters, the buffers, and then the other state.
  std::vector<Weight> weights() const;
  // The parameters, and the buffers that only training changes. Nothing if the file does not say which those are.
  std::optional<std::vector<Bytes>> learned() const;
  // Digests of the weights that are not trained, which stay the same when the model is exported again. Nothing if the
  // file has none.
  std::optional<Span<const uint32_t>> frozen_weights() const;
  // A digest of the constants as this file stores them. It is worked out once.
  uint32_t digest_constants() const;

  // These two read the outputs of the last run.
  Result<double> loss() const;
  // It lies in memory as its parameter does.
  Result<const float*> gradient(size_t parameter) const;

  Method* method = nullptr;
  size_t loss_output = 0;
  size_t first_gradient = 0;
  std::vector<Weight> parameters;
  std::vector<Weight> buffers;      // The rest of its state, such as a batch norm's statistics.
  std::vector<Weight> other_state;  // What only other methods use.
  mutable std::optional<uint32_t> constants_digest;
};

}  // namespace rushlight

#pragma once

#include "runtime/backends/xnnpack/graph.h"

namespace rushlight::xnnpack {

// A payload whose header and tables have been verified.
struct Payload {
  static Result<Payload> open(Bytes bytes, const Program& program);

  // Checks one of the root's values.
  Result<Operand> read_operand(const fb::xnnpack::Value& source) const;

  const Program& program;
  const fb::xnnpack::Graph& root;
  Bytes constant_region;
};

}  // namespace rushlight::xnnpack

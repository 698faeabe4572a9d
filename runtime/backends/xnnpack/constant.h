#pragma once

#include <cstdint>

#include "runtime/core/result.h"
#include "runtime/loader/data_loader.h"
#include "schema/xnnpack_generated.h"

namespace rushlight::xnnpack {

using fb::xnnpack::Datatype;

// Element i of a quantized tensor stands for scale(i) * (stored - zero_point).
struct Scales {
  float at(int64_t element) const;

  float only = 1;  // Unless there is a table.
  Bytes table;
  bool table_is_bfloat16 = false;
  int64_t run = 1;  // How many consecutive elements share an entry of the table.
  int64_t count = 1;
  int32_t zero_point = 0;
};

// A matrix among a constant's elements.
struct Block {
  int64_t first;
  int64_t rows;
  int64_t row_stride;
  int64_t columns;
  int64_t column_stride;
};

// A tensor that the file holds, in any of the payload's datatypes. Its bytes need no alignment.
class Constant {
 public:
  // Fails unless there are enough bytes. `sizes` are positive, and `scales` cover them.
  static Result<Constant> of(Datatype datatype, const Dims& sizes, Bytes bytes, const Scales& scales);

  Bytes bytes() const { return bytes_; }
  // Null unless the elements can be used where they are.
  const float* floats() const;
  // Writes the block's real values, in rows that start `stride` floats apart.
  void read(const Block& block, float* out, int64_t stride) const;
  // The integer that a quantized element is, with its sign.
  int32_t stored(int64_t element) const;

 private:
  Constant(Datatype datatype, int64_t row_length, Bytes bytes, const Scales& scales)
      : datatype_(datatype), row_length_(row_length), bytes_(bytes), scales_(scales) {}
  float at(int64_t element) const;

  Datatype datatype_;
  int64_t row_length_;  // Rows of 4-bit numbers start on whole bytes.
  Bytes bytes_;
  Scales scales_;
};

}  // namespace rushlight::xnnpack

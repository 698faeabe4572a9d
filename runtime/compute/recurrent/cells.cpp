#include "runtime/compute/recurrent/cells.h"

#define HWY_TARGET_INCLUDE "runtime/compute/recurrent/cells.cpp"
#include "runtime/compute/simd/foreach_target.h"
// These must follow foreach_target.h.
#include "runtime/compute/vecmath/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::compute::HWY_NAMESPACE {
namespace {

template <class Place>
HWY_INLINE Vector gate(const CellRow& row, Place place, int index) {
  return hn::Add(place.read(row.from_input + index * row.input_stride),
                 place.read(row.from_hidden + index * row.hidden_stride));
}

// Both take two passes, since the processor can overlap more rounds of a loop whose chain of steps is short.
void lstm(CellRow row) {
  for_each_vector(row.units, [&](auto place) RL_SIMD {
    const Vector written = times_sigmoid(tanh(gate(row, place, 2)), gate(row, place, 0));
    place.write(hn::Add(times_sigmoid(place.read(row.memory), gate(row, place, 1)), written), row.memory);
  });
  for_each_vector(row.units, [&](auto place) RL_SIMD {
    place.write(times_sigmoid(tanh(place.read(row.memory)), gate(row, place, 3)), row.out);
  });
}

void gru(CellRow row) {
  for_each_vector(row.units, [&](auto place) RL_SIMD {
    Vector recalled = place.read(row.from_hidden + 2 * row.hidden_stride);
    if (row.bias != nullptr) recalled = hn::Add(recalled, place.read(row.bias));
    const Vector fresh = place.read(row.from_input + 2 * row.input_stride);
    place.write(tanh(hn::Add(fresh, times_sigmoid(recalled, gate(row, place, 0)))), row.out);
  });
  for_each_vector(row.units, [&](auto place) RL_SIMD {
    const Vector candidate = place.read(row.out);
    const Vector kept = times_sigmoid(hn::Sub(place.read(row.previous), candidate), gate(row, place, 1));
    place.write(hn::Add(kept, candidate), row.out);
  });
}

void apply_cell(Cell cell, const CellRow& row) {
  if (cell == Cell::Lstm) return lstm(row);
  if (cell == Cell::Gru) return gru(row);
  for_each_vector(row.units, [&](auto place) RL_SIMD {
    const Vector sum = gate(row, place, 0);
    place.write(cell == Cell::Tanh ? tanh(sum) : at_least(sum, splat(0)), row.out);
  });
}

}  // namespace
}  // namespace rushlight::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::compute {

void apply_cell(Cell cell, const CellRow& row) { RL_DISPATCH(apply_cell)(cell, row); }

}  // namespace rushlight::compute
#endif

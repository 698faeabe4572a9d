#include "runtime/compute/gemm/grouped_gemm.h"

#include <algorithm>

namespace rushlight::compute {
namespace {

// Enough for a thread that is late, or slow, to be helped out.
constexpr int64_t kTasksOfWorker = 4;

// The time of a strip, in rows. Reading its weights takes as long as multiplying several.
int64_t cost_of(Range rows) { return rows.size() == 0 ? 0 : rows.size() + 8; }

}  // namespace

// The strips of all groups stand in one line, which is cut into tasks of equal cost. So threads meet once, and have
// even shares however many groups have rows.
void multiply_groups(const Gemm& product, Span<const int64_t> ends, PartOfProduct multiply,
                     const Workspace& workspace) {
  const auto rows_of = [&](size_t group) { return Range{group == 0 ? 0 : ends[group - 1], ends[group]}; };
  const int64_t panels = divide_up(product.columns, kPanel);
  const int64_t strips = divide_up(panels, kStripPanels);
  int64_t cost = 0;
  for (size_t group = 0; group < ends.size(); ++group) cost += cost_of(rows_of(group));
  const double work = static_cast<double>(cost * product.columns) * static_cast<double>(product.depth);
  const int workers = workspace.useful_workers(work);
  const int64_t tasks = workers == 1 ? 1 : workers * kTasksOfWorker;

  workspace.parallel_for(tasks, work, [&](int64_t task, Worker& worker) {
    const Workspace thread{nullptr,           1, {0, workspace.size.per_worker}, nullptr, worker.scratch, nullptr,
                           workspace.watchdog};
    Range own = part_of(cost * strips, tasks, task);  // From the start of the group.
    for (size_t group = 0; group < ends.size() && own.end > 0; ++group) {
      const Range rows = rows_of(group);
      if (rows.size() == 0) continue;
      const auto column_at = [&](int64_t place) {
        return std::min(std::clamp<int64_t>(place / cost_of(rows), 0, strips) * kStripPanels * kPanel, product.columns);
      };
      const Range columns{column_at(own.begin), column_at(own.end)};
      own = own.shifted(-cost_of(rows) * strips);
      if (columns.size() == 0) continue;
      Gemm part = product;
      part.rows = rows.size();
      part.columns = columns.size();
      part.left.data = product.left.at(0, rows.begin, 0);
      part.out += rows.begin * product.out_row_stride + columns.begin;
      multiply(part, static_cast<int64_t>(group) * panels + columns.begin / kPanel, thread);
    }
  });
  for (int64_t row = ends.empty() ? 0 : ends[ends.size() - 1]; row < product.rows; ++row) {
    std::fill_n(product.out + row * product.out_row_stride, product.columns, 0.0F);
  }
}

}  // namespace rushlight::compute

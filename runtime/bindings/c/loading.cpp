#include "runtime/bindings/c/loading.h"

#include <vector>

#include "runtime/backends/registry.h"
#include "runtime/bindings/c/custom_kernels.h"

namespace rushlight::c {

Result<Opened> open(Source source, const rushlight_options* given) {
  RL_ASSIGN(const rushlight_options options, read_options(given));
  auto tables = std::make_shared<HeapAllocator>();
  RL_ASSIGN(const OperatorTables operators, operator_tables(options, *tables));
  if (options.num_data_paths != 0) RL_NOT_NULL(options.data_paths);
  std::vector<Source> data(options.data_paths, options.data_paths + options.num_data_paths);
  if (options.data_path != nullptr) data.emplace_back(options.data_path);
  RL_ASSIGN(auto file, ProgramFile::open(source, data, {options.threads}));
  const size_t limit = options.memory_limit == 0 ? SIZE_MAX : options.memory_limit;
  return Opened{std::move(file),
                std::move(tables),
                {operators, builtin_backends(), options.threads, limit},
                options.cache_tokens};
}

const char* metadata(const Program& program, const char* key) {
  for (size_t i = 0; key != nullptr && i < program.num_user_entries(); ++i) {
    const auto [name, value] = program.user_entry(i);
    if (name == key) return value.empty() ? "" : value.data();
  }
  return nullptr;
}

}  // namespace rushlight::c

// Supplies myapp::scale(Tensor x, float factor) -> Tensor, and runs a model on [1, 2, 3]:  custom_kernel MODEL.pte
#include <algorithm>
#include <cstdio>
#include <rushlight/rushlight.hpp>

static const char* infer(rushlight_value* args, void* /*user*/) {
  if (args[0].dtype != RUSHLIGHT_FLOAT32) return "expected float32";
  args[2] = args[0];  // The result has the dtype and sizes of x.
  return nullptr;
}

static const char* run(rushlight_value* args, void* /*user*/) {
  const auto* x = static_cast<const float*>(args[0].data);
  const auto factor = static_cast<float>(args[1].real);
  std::transform(x, x + rushlight_numel(&args[0]), static_cast<float*>(args[2].data),
                 [&](float v) { return v * factor; });
  return nullptr;
}

int main(int argc, char** argv) try {
  static const rushlight_kernel kScale = {"myapp::scale.out", "TnO", infer, run, nullptr};
  rushlight::Options options;
  options.kernels = &kScale;
  options.num_kernels = 1;
  rushlight::Module module(argc > 1 ? argv[1] : "model.pte", options);

  const std::vector<float> x = {1, 2, 3};
  const rushlight::Value output = module.run("forward", {{x, {3}}}).at(0);
  for (size_t i = 0; i < output.numel(); ++i) std::printf("%g\n", output.data<float>()[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

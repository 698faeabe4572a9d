// Runs a model that takes one float32 tensor, on ones:  run MODEL.pte
#include <cstdio>
#include <rushlight/rushlight.hpp>

int main(int argc, char** argv) try {
  rushlight::Module module(argc > 1 ? argv[1] : "model.pte");

  const rushlight::Value expected = module.describe_input("forward", 0);
  const std::vector<float> ones(expected.numel(), 1.0F);
  const rushlight::Value output = module.run("forward", {{ones, expected.sizes()}}).at(0);

  for (size_t i = 0; i < output.numel(); ++i) std::printf("%g\n", output.data<float>()[i]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

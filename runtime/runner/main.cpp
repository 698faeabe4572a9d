// rushlight-run: runs a .pte file on .npy files, through the C API.
#include <getopt.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "runtime/api/rushlight.h"
#include "runtime/runner/npy.h"
#include "runtime/runner/unicode.h"

namespace rushlight::runner {
namespace {

constexpr char kUsage[] = R"(Usage: rushlight-run [OPTIONS] MODEL.pte [INPUT.npy ...]

Runs a method on the inputs, writes each output to a .npy file, and prints those files' names.
With inputs for several runs it makes them in turn, keeping the state and numbering the outputs on.

  -m, --method NAME     the method to run (default: forward)
  -o, --output PREFIX   write PREFIX0.npy, PREFIX1.npy and so on (default: out)
  -d, --data FILE.ptd   the weights of a program that was saved without them; can be repeated
  -s, --seed N          start the model's random numbers as torch.manual_seed(N) does
  -j, --threads N       the most threads to use (default: the cores available)
  -t, --timeout SECONDS give up on a run after this long
  -h, --help
)";

struct Request {
  const char* method = "forward";
  std::string prefix = "out";
  rushlight_options options = RUSHLIGHT_DEFAULT_OPTIONS;
  std::vector<const char*> data;
  std::optional<uint64_t> seed;
  double timeout = 0;
  const char* model = nullptr;
  std::vector<std::string> inputs;
};

[[noreturn]] void quit(const std::string& message, int code = 1) {
  print_line(stderr, "rushlight-run: " + message);
  std::exit(code);
}

void check(rushlight_status status) {
  if (status != RUSHLIGHT_OK) quit(rushlight_error());
}

void check(const std::string& failure, const std::string& context = "") {
  if (!failure.empty()) quit(context + failure);
}

double positive_number(const char* text, bool is_whole) {
  char* end = nullptr;
  const double number = std::strtod(text, &end);
  if (*end != '\0' || !(number > 0 && number <= INT_MAX) || (is_whole && number != static_cast<int>(number))) {
    quit(std::string("expected a positive ") + (is_whole ? "whole " : "") + "number, got '" + text + "'", 2);
  }
  return number;
}

uint64_t seed_from(const char* text) {
  char* end = nullptr;
  const uint64_t seed = std::strtoull(text, &end, 10);
  if (end == text || *end != '\0') quit(std::string("expected a whole number, got '") + text + "'", 2);
  return seed;
}

Request parse(int argc, char** argv) {
  const option names[] = {{"method", required_argument, nullptr, 'm'},  {"output", required_argument, nullptr, 'o'},
                          {"data", required_argument, nullptr, 'd'},    {"seed", required_argument, nullptr, 's'},
                          {"threads", required_argument, nullptr, 'j'}, {"timeout", required_argument, nullptr, 't'},
                          {"help", no_argument, nullptr, 'h'},          {}};
  Request request;
  for (int letter = 0; (letter = getopt_long(argc, argv, "m:o:d:s:j:t:h", names, nullptr)) != -1;) {
    if (letter == 'm') request.method = optarg;
    if (letter == 'o') request.prefix = optarg;
    if (letter == 'd') request.data.push_back(optarg);
    if (letter == 's') request.seed = seed_from(optarg);
    if (letter == 'j') request.options.threads = static_cast<int32_t>(positive_number(optarg, true));
    if (letter == 't') request.timeout = positive_number(optarg, false);
    if (letter == 'h') std::exit(std::fputs(kUsage, stdout) < 0 ? 1 : 0);
    if (letter == '?') quit("see --help", 2);
  }
  if (optind == argc) quit("expected a .pte file; see --help", 2);
  request.model = argv[optind];
  request.inputs.assign(argv + optind + 1, argv + argc);
  return request;
}

void run(const Request& request) {
  rushlight_module* module = nullptr;
  rushlight_options options = request.options;
  options.data_paths = request.data.data();
  options.num_data_paths = request.data.size();
  check(rushlight_load(request.model, &options, &module));
  if (request.seed) check(rushlight_seed(module, *request.seed));
  std::vector<int32_t> kinds;
  for (rushlight_value input; rushlight_describe_input(module, request.method, kinds.size(), &input) == RUSHLIGHT_OK;) {
    kinds.push_back(input.kind);
  }
  // A count that fits no number of runs is passed as it is, for the runtime to explain.
  const size_t total = request.inputs.size();
  const size_t per_run = !kinds.empty() && total != 0 && total % kinds.size() == 0 ? kinds.size() : total;
  kinds.resize(per_run, RUSHLIGHT_TENSOR);
  size_t taken = 0;
  size_t written = 0;
  do {
    std::vector<Array> arrays(per_run);
    std::vector<rushlight_value> inputs(per_run);
    for (size_t i = 0; i < per_run; ++i, ++taken) {
      check(read_npy(request.inputs[taken], arrays[i]), request.inputs[taken] + std::string(": "));
      inputs[i] = arrays[i].as(kinds[i]);
    }
    rushlight_outputs* outputs = nullptr;
    check(rushlight_run(module, request.method, inputs.data(), inputs.size(), request.timeout, &outputs));
    for (size_t i = 0; i < rushlight_num_outputs(outputs); ++i) {
      const std::string path = request.prefix + std::to_string(written++) + ".npy";
      check(write_npy(path, *rushlight_output(outputs, i)));
      print_line(stdout, path);
    }
    rushlight_free_outputs(outputs);
  } while (taken < total);
  rushlight_free(module);
}

}  // namespace
}  // namespace rushlight::runner

int main(int argc, char** argv) {
  std::vector<std::string> arguments = rushlight::runner::arguments_of(argc, argv);
  std::vector<char*> words(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  rushlight::runner::run(rushlight::runner::parse(static_cast<int>(arguments.size()), words.data()));
}

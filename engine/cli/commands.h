// The parsed command line, and the commands that act on it. Each returns the exit status.
#pragma once

#include <onnxrun/session.h>

#include <string>
#include <vector>

namespace onnxrun::cli {

struct Arguments {
  std::string model;
  std::vector<std::string> inputs;
  Sizes dims;
  int threads = 0;
  bool no_optimize = false;
  bool direct_convolution = false;
  size_t memory_limit = 0;
  std::string backend = "auto";
  std::string precision = "float32";
  bool json = false;

  std::string output;
  std::vector<std::string> expected;
  std::vector<std::string> fetched;
  double rtol = 1e-4;
  double atol = 1e-4;

  bool is_tiled = false;
  TileOptions tiling;

  /// 0 means as many as fit in about two seconds.
  int runs = 0;
  std::string trace;

  std::string other;
  double tolerance = 1e-2;

  bool strict = false;
  std::vector<DynamicAxis> dynamic;
};

int run(const Arguments& arguments);
int shapes(const Arguments& arguments);
int check(const Arguments& arguments);
int repair(const Arguments& arguments);
int bench(const Arguments& arguments);
int compare(const Arguments& arguments);

}  // namespace onnxrun::cli

// A model apart from what it computes.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace onnxrun {

/// What a model's file says about itself.
struct Metadata {
  std::string producer;
  std::string domain;
  int64_t version = 0;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::map<std::string, std::string> properties;
};

/// The contents of all the files that make up a model.
struct ModelFiles {
  std::string model;
  /// By the locations that the model names.
  std::map<std::string, std::string> external_data = {};
};

}  // namespace onnxrun

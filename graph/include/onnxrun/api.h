#pragma once

/// Marks the public interface. Every other symbol of the library is hidden.
#define ONNXRUN_API __attribute__((visibility("default")))

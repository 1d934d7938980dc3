// The whole public interface.
#pragma once

#include <onnxrun/arrays.h>
#include <onnxrun/compare.h>
#include <onnxrun/dtype.h>
#include <onnxrun/error.h>
#include <onnxrun/model.h>
#include <onnxrun/session.h>
#include <onnxrun/shapes.h>
#include <onnxrun/stream.h>
#include <onnxrun/tensor.h>

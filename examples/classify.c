/* usage: classify_c examples/conv3d_batchnorm.onnx */
#include <onnxrun/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void require(onnxrun_status status) {
  if (status == ONNXRUN_OK) return;
  fprintf(stderr, "error: %s\n", onnxrun_error_message());
  exit(1);
}

int main(int argc, char** argv) {
  onnxrun_session* session = NULL;
  require(onnxrun_session_open(argc > 1 ? argv[1] : NULL, NULL, &session));

  static const float black[3 * 4 * 8 * 8];
  const int64_t shape[] = {1, 3, 4, 8, 8};
  const onnxrun_tensor clip = {"clip", ONNXRUN_FLOAT32, 5, shape, black};
  onnxrun_tensors* outputs = NULL;
  require(onnxrun_session_run(session, &clip, 1, NULL, &outputs));

  const onnxrun_tensor* scores = onnxrun_tensors_at(outputs, 0);
  for (int64_t i = 0; i < scores->shape[1]; ++i) printf("%g\n", ((const float*)scores->data)[i]);
  onnxrun_tensors_free(outputs);
  onnxrun_session_free(session);
  return 0;
}

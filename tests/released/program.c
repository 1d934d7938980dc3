/* Uses the C interface as 5d7988b released it. A release adds to this file, and changes nothing. */
#include <onnxrun/c_api.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

#define EXPECT(condition) \
  ((condition) ? 0 : (++failures, fprintf(stderr, "line %d fails\n", __LINE__)))

static int says_yes(void* context) { return ++*(int*)context; }

/* Callers fill these, so they may not grow. */
struct released_tensor {
  const char* name;
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  const void* data;
};
struct released_run_options {
  const char* const* outputs;
  int (*is_cancelled)(void* context);
  void* context;
};

int main(void) {
  const char* const options[] = {"threads=1",     "optimize=1",           "memory_limit=100000",
                                 "data_folder=.", "direct_convolution=0", NULL};
  const char* const wanted[] = {"flat", NULL};
  const int64_t shape[] = {1, 2};
  const float x[] = {1, -2};
  const onnxrun_tensor feeds[] = {{"x", ONNXRUN_FLOAT32, 2, shape, x}, {"state", 1, 2, shape, x}};
  int asked = 0;
  const onnxrun_run_options fetch = {wanted, NULL, NULL};
  const onnxrun_run_options cancel = {NULL, says_yes, &asked};
  onnxrun_session* session = NULL;
  onnxrun_tensors* tensors = NULL;

  EXPECT(sizeof(onnxrun_tensor) == sizeof(struct released_tensor));
  EXPECT(sizeof(onnxrun_run_options) == sizeof(struct released_run_options));
  EXPECT(strlen(onnxrun_version()) > 0);
  EXPECT(onnxrun_session_open_bytes("junk", 4, NULL, &session) == ONNXRUN_ERROR_FILE);
  if (onnxrun_session_open("model.onnx", options, &session) != ONNXRUN_OK) return 1;

  if (onnxrun_session_inputs(session, &tensors) != ONNXRUN_OK) return 1;
  EXPECT(onnxrun_tensors_count(tensors) == 2 && onnxrun_tensors_at(tensors, 0)->shape[0] == -1);
  onnxrun_tensors_free(tensors);
  if (onnxrun_session_outputs(session, &tensors) != ONNXRUN_OK) return 1;
  EXPECT(strcmp(onnxrun_tensors_at(tensors, 1)->name, "next") == 0);
  onnxrun_tensors_free(tensors);

  if (onnxrun_session_run(session, feeds, 2, &fetch, &tensors) != ONNXRUN_OK) return 1;
  EXPECT(onnxrun_tensors_at(tensors, 0)->rank == 2 && onnxrun_tensors_at(tensors, 1) == NULL);
  EXPECT(((const float*)onnxrun_tensors_at(tensors, 0)->data)[1] == -4);
  onnxrun_tensors_free(tensors);

  EXPECT(onnxrun_session_run(session, feeds, 2, &cancel, &tensors) == 8 && asked == 1);
  EXPECT(onnxrun_session_run(session, feeds, 1, NULL, &tensors) == 4);
  EXPECT(strstr(onnxrun_error_message(), "state") != NULL);
  EXPECT(onnxrun_session_release_memory(session) == 0);
  onnxrun_session_free(session);
  return failures;
}

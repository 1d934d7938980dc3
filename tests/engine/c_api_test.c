/* The C interface, from C99. test_c_api.py writes the model and runs this. */
#include <onnxrun/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static void expect(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlatest message: %s\n", line, condition, onnxrun_error_message());
  exit(1);
}

static int message_has(const char* text) { return strstr(onnxrun_error_message(), text) != NULL; }

static const int64_t matrix[] = {2, 2};
static const float numbers[] = {1, -2, 3, -4};
static const char* const words[] = {"one", "tw\xc3\xb6"};
static const onnxrun_tensor feeds[] = {{"x", ONNXRUN_FLOAT32, 2, matrix, numbers},
                                       {"words", ONNXRUN_STRING, 1, matrix, words}};

static void test_descriptions(const onnxrun_session* session) {
  onnxrun_tensors* list = NULL;
  EXPECT(onnxrun_session_inputs(session, &list) == ONNXRUN_OK);
  const onnxrun_tensor* x = onnxrun_tensors_at(list, 0);
  EXPECT(onnxrun_tensors_count(list) == 2 && onnxrun_tensors_at(list, 2) == NULL);
  EXPECT(strcmp(x->name, "x") == 0 && x->type == ONNXRUN_FLOAT32 && x->data == NULL);
  EXPECT(x->rank == 2 && x->shape[0] == -1 && x->shape[1] == 2);
  onnxrun_tensors_free(list);
  EXPECT(onnxrun_session_outputs(session, &list) == ONNXRUN_OK);
  EXPECT(onnxrun_tensors_at(list, 1)->type == ONNXRUN_STRING);
  onnxrun_tensors_free(list);
}

static int count_down(void* left) { return --*(int*)left < 0; }

static void test_run_options(const onnxrun_session* session) {
  const char* const names[] = {"negated", NULL};
  int left = 1000;
  const onnxrun_run_options options = {names, count_down, &left};
  onnxrun_tensors* outputs = NULL;
  EXPECT(onnxrun_session_run(session, feeds, 2, &options, &outputs) == ONNXRUN_OK);
  EXPECT(onnxrun_tensors_count(outputs) == 1);
  EXPECT(((const float*)onnxrun_tensors_at(outputs, 0)->data)[0] == -1);
  onnxrun_tensors_free(outputs);
  left = 0;
  EXPECT(onnxrun_session_run(session, feeds, 2, &options, &outputs) == ONNXRUN_ERROR_CANCELLED);
}

static void test_buffers(const onnxrun_session* session) {
  const int64_t four[] = {4};
  float y[4] = {0};
  const onnxrun_tensor buffer = {"y", ONNXRUN_FLOAT32, 1, four, y};
  const onnxrun_tensor square = {"y", ONNXRUN_FLOAT32, 2, matrix, y};
  const onnxrun_tensor feed_itself = {"y", ONNXRUN_FLOAT32, 1, four, numbers};
  const onnxrun_tensor crooked = {"y", ONNXRUN_FLOAT32, 1, four, (const char*)y + 1};
  onnxrun_tensors* outputs = NULL;
  EXPECT(onnxrun_session_run_into(session, feeds, 2, &square, 1, NULL, NULL) ==
         ONNXRUN_ERROR_ARGUMENT);
  EXPECT(message_has("is float32[2, 2], but the result is float32[4]") && y[3] == 0);
  EXPECT(onnxrun_session_run_into(session, feeds, 2, &feed_itself, 1, NULL, NULL) != ONNXRUN_OK);
  EXPECT(message_has("overlaps the feed 'x'"));
  EXPECT(onnxrun_session_run_into(session, feeds, 2, &crooked, 1, NULL, NULL) != ONNXRUN_OK);
  EXPECT(message_has("is not aligned"));
  EXPECT(onnxrun_session_run_into(session, feeds, 2, &buffer, 1, NULL, &outputs) == ONNXRUN_OK);
  EXPECT(y[3] == 4 && onnxrun_tensors_count(outputs) == 2);
  EXPECT(onnxrun_tensors_at(outputs, 0)->data == y);
  onnxrun_tensors_free(outputs);
}

static void test_bad_feeds(const onnxrun_session* session) {
  const int64_t three_rows[] = {3, 2};
  const int64_t negative[] = {-1, 2};
  const float six[6] = {0};
  const struct {
    onnxrun_tensor feed;
    onnxrun_status status;
    const char* message;
  } cases[] = {
      {{"X", ONNXRUN_FLOAT32, 2, matrix, numbers}, ONNXRUN_ERROR_ARGUMENT, "did you mean 'x'"},
      {{NULL, ONNXRUN_FLOAT32, 2, matrix, numbers},
       ONNXRUN_ERROR_ARGUMENT,
       "name of a feed is NULL"},
      {{"x", 99, 2, matrix, numbers}, ONNXRUN_ERROR_ARGUMENT, "unknown type 99"},
      {{"x", ONNXRUN_FLOAT32, -1, matrix, numbers}, ONNXRUN_ERROR_ARGUMENT, "rank -1"},
      {{"x", ONNXRUN_FLOAT32, 2, NULL, numbers},
       ONNXRUN_ERROR_ARGUMENT,
       "'x' has NULL as its shape"},
      {{"x", ONNXRUN_FLOAT32, 2, negative, numbers}, ONNXRUN_ERROR_ARGUMENT, "negative size"},
      {{"x", ONNXRUN_FLOAT32, 2, matrix, NULL}, ONNXRUN_ERROR_ARGUMENT, "null pointer"},
      {{"x", ONNXRUN_FLOAT32, 2, three_rows, six}, ONNXRUN_ERROR_SHAPE, "6 elements into 4\n"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    const onnxrun_tensor both[] = {cases[i].feed, feeds[1]};
    onnxrun_tensors* outputs = NULL;
    EXPECT(onnxrun_session_run(session, both, 2, NULL, &outputs) == cases[i].status);
    EXPECT(message_has(cases[i].message) && outputs == NULL);
  }
}

static void test_bad_opening(const char* path) {
  const char* const misspelt[] = {"thread=2", NULL};
  const char* const wordy[] = {"threads=two", NULL};
  onnxrun_session* session = NULL;
  EXPECT(onnxrun_session_open(path, misspelt, &session) == ONNXRUN_ERROR_ARGUMENT &&
         message_has("did you mean 'threads'"));
  EXPECT(onnxrun_session_open(path, wordy, &session) == ONNXRUN_ERROR_ARGUMENT &&
         message_has("'two'"));
  EXPECT(onnxrun_session_open("absent.onnx", NULL, &session) == ONNXRUN_ERROR_FILE &&
         message_has("absent.onnx"));
  EXPECT(onnxrun_session_open_bytes("<html>", 6, NULL, &session) == ONNXRUN_ERROR_FILE &&
         message_has("HTML"));
  EXPECT(onnxrun_session_open(NULL, NULL, &session) == ONNXRUN_ERROR_ARGUMENT);
  EXPECT(onnxrun_session_open(path, NULL, NULL) == ONNXRUN_ERROR_ARGUMENT);
  EXPECT(onnxrun_session_release_memory(NULL) == ONNXRUN_ERROR_ARGUMENT);
  EXPECT(session == NULL);
  onnxrun_session_free(NULL);
  onnxrun_tensors_free(NULL);
}

int main(int argc, char** argv) {
  const char* const options[] = {"threads=2", "optimize=1", "memory_limit=1000000",
                                 "backend=onednn", NULL};
  onnxrun_session* session = NULL;
  EXPECT(argc == 2 && onnxrun_session_open(argv[1], options, &session) == ONNXRUN_OK);
  test_descriptions(session);
  test_run_options(session);
  test_buffers(session);
  test_bad_feeds(session);
  test_bad_opening(argv[1]);
  EXPECT(onnxrun_session_release_memory(session) == ONNXRUN_OK);

  onnxrun_tensors* outputs = NULL;
  EXPECT(onnxrun_session_run(session, feeds, 2, NULL, &outputs) == ONNXRUN_OK);
  onnxrun_session_free(session);
  const onnxrun_tensor* y = onnxrun_tensors_at(outputs, 0);
  const float* values = y->data;
  const char* const* strings = (const char* const*)onnxrun_tensors_at(outputs, 1)->data;
  EXPECT(y->rank == 1 && y->shape[0] == 4);
  printf("%s %s: %g %g %g %g %s %s\n", onnxrun_version(), y->name, values[0], values[1], values[2],
         values[3], strings[0], strings[1]);
  onnxrun_tensors_free(outputs);
  return 0;
}

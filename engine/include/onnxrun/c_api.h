/* The interface for C99, and for languages that can call C.
 *
 * A function that returns a status leaves its results alone if it fails. No exception escapes. */
#ifndef ONNXRUN_C_API_H
#define ONNXRUN_C_API_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#define ONNXRUN_C_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add to these. */
typedef enum onnxrun_status {
  ONNXRUN_OK = 0,
  ONNXRUN_ERROR_FILE = 1,        /* A file cannot be read, or is not what it should be. */
  ONNXRUN_ERROR_MODEL = 2,       /* The model is malformed. */
  ONNXRUN_ERROR_UNSUPPORTED = 3, /* The model uses something that onnxrun lacks. */
  ONNXRUN_ERROR_ARGUMENT = 4,    /* A feed, a name or an option does not suit the model. */
  ONNXRUN_ERROR_SHAPE = 5,       /* A node cannot accept the sizes or types that reach it. */
  ONNXRUN_ERROR_DATA = 6,        /* A node cannot accept the values that reach it. */
  ONNXRUN_ERROR_MEMORY = 7,      /* Memory ran out, or the run would pass its limit. */
  ONNXRUN_ERROR_CANCELLED = 8
} onnxrun_status;

/* The usual element types. All others go by their numbers in ONNX too, with a byte for each element
 * that is narrower. */
enum {
  ONNXRUN_FLOAT32 = 1,
  ONNXRUN_UINT8 = 2,
  ONNXRUN_INT8 = 3,
  ONNXRUN_UINT16 = 4,
  ONNXRUN_INT16 = 5,
  ONNXRUN_INT32 = 6,
  ONNXRUN_INT64 = 7,
  ONNXRUN_STRING = 8, /* Each element is a `const char*` to UTF-8. */
  ONNXRUN_BOOL = 9,
  ONNXRUN_FLOAT16 = 10,
  ONNXRUN_FLOAT64 = 11,
  ONNXRUN_UINT32 = 12,
  ONNXRUN_UINT64 = 13,
  ONNXRUN_BFLOAT16 = 16
};

/* A view of a dense row-major array. It owns nothing. Type 0 stands for an empty optional. */
typedef struct onnxrun_tensor {
  const char* name;
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  const void* data;
} onnxrun_tensor;

/* What to do in one run, beyond the usual. All zeros ask for nothing. */
typedef struct onnxrun_run_options {
  /* The tensors to return in place of the model's outputs, up to a NULL. */
  const char* const* outputs;
  /* Asked before each node, on the calling thread. Anything but 0 ends the run. */
  int (*is_cancelled)(void* context);
  void* context;
} onnxrun_run_options;

typedef struct onnxrun_session onnxrun_session;
typedef struct onnxrun_tensors onnxrun_tensors;

ONNXRUN_C_API const char* onnxrun_version(void);

/* The whole message of this thread's latest failure. It is valid until the next one. */
ONNXRUN_C_API const char* onnxrun_error_message(void);

/* `options` is NULL, or a list of "NAME=VALUE" up to a NULL. The names are threads, memory_limit,
 * data_folder, backend, precision, and with 0 or 1, optimize and direct_convolution. */
ONNXRUN_C_API onnxrun_status onnxrun_session_open(const char* path, const char* const* options,
                                                  onnxrun_session** session);
/* Copies the bytes. */
ONNXRUN_C_API onnxrun_status onnxrun_session_open_bytes(const void* model, size_t size,
                                                        const char* const* options,
                                                        onnxrun_session** session);
/* Accepts NULL. */
ONNXRUN_C_API void onnxrun_session_free(onnxrun_session* session);

/* Descriptions, which have no data. A size or a rank that is not fixed is -1, and a sequence has
 * type 0. A sequence of maps stands as the matrix of its values. */
ONNXRUN_C_API onnxrun_status onnxrun_session_inputs(const onnxrun_session* session,
                                                    onnxrun_tensors** inputs);
ONNXRUN_C_API onnxrun_status onnxrun_session_outputs(const onnxrun_session* session,
                                                     onnxrun_tensors** outputs);

/* Any number of threads may run one session at once. The feeds are only read, and `options` may be
 * NULL. The outputs may outlive the session. */
ONNXRUN_C_API onnxrun_status onnxrun_session_run(const onnxrun_session* session,
                                                 const onnxrun_tensor* feeds, size_t feed_count,
                                                 const onnxrun_run_options* options,
                                                 onnxrun_tensors** outputs);

/* Likewise, but writes the results that `buffers` name into their `data`, to which `outputs` then
 * points. Each must have its result's type and shape, and overlap no feed and no other. After a
 * failure its contents are undefined. `outputs` may be NULL. */
ONNXRUN_C_API onnxrun_status
onnxrun_session_run_into(const onnxrun_session* session, const onnxrun_tensor* feeds,
                         size_t feed_count, const onnxrun_tensor* buffers, size_t buffer_count,
                         const onnxrun_run_options* options, onnxrun_tensors** outputs);

/* Gives back the memory that is kept from run to run. */
ONNXRUN_C_API onnxrun_status onnxrun_session_release_memory(const onnxrun_session* session);

ONNXRUN_C_API size_t onnxrun_tensors_count(const onnxrun_tensors* tensors);
/* NULL past the end. The view is valid until the list is freed. */
ONNXRUN_C_API const onnxrun_tensor* onnxrun_tensors_at(const onnxrun_tensors* tensors,
                                                       size_t position);
/* Accepts NULL. */
ONNXRUN_C_API void onnxrun_tensors_free(onnxrun_tensors* tensors);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif

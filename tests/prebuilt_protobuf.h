// Comes first in each file under ThreadSanitizer. Protobuf's messages would else get a further
// member, which the libraries, built without the sanitizer, do not have.
#pragma once

#include <absl/base/config.h>

#undef ABSL_HAVE_THREAD_SANITIZER

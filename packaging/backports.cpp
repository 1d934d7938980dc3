// What binaries from GCC 14 want of the C++ runtime and GCC 8's lacks, where the linker cannot just
// take it from the static libraries. See bundle.py.
#include <ios>

namespace {

// Since GCC 13 the runtime constructs std::cout itself. An older one waits for such an object.
const std::ios_base::Init streams;

}  // namespace

// <iostream> only names this, to rule out the older runtimes. The real one would bring a second
// set of streams and locales along.
void announce_streams() asm("_ZSt21ios_base_library_initv");
void announce_streams() {}

// libgcc.a hides its own. Every float16 is a float, so going through that rounds nothing.
double widen_half(_Float16 half) asm("__extendhfdf2");
double widen_half(_Float16 half) {
  const volatile float single = half;
  return single;
}

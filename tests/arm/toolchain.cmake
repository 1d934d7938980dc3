# Cross-compiles for aarch64, with what ./dev test-arm has put into the folder ARM.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ARM)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_SYSROOT ${ARM}/sysroot)
set(CMAKE_C_COMPILER ${ARM}/env/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${ARM}/env/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_FIND_ROOT_PATH ${ARM}/conda)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)

# This compiler does not know Debian's multiarch folders.
set(libraries ${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
set(CMAKE_C_FLAGS_INIT "-B${libraries} -idirafter ${CMAKE_SYSROOT}/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}")
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})
add_link_options(LINKER:-rpath-link,${libraries}:${ARM}/conda/lib)

# What `cmake --install` and a wheel hold.

# `library_folder` is relative to where the target goes.
function(onnxrun_install target destination library_folder)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${library_folder};${dependency_folder}")
  install(TARGETS ${target} ${ARGN} RUNTIME DESTINATION ${destination} LIBRARY DESTINATION ${destination})
endfunction()

if(SKBUILD)
  foreach(target onnxrun onnxrun_cli onnxrun_python)
    onnxrun_install(${target} onnxrun .)
  endforeach()
  return()
endif()

include(CMakePackageConfigHelpers)
if(NOT CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
include(GNUInstallDirs)
set(libraries ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH libraries_from_commands ${CMAKE_INSTALL_FULL_BINDIR} ${libraries})
file(RELATIVE_PATH headers_from_libraries ${libraries} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

# The layout of C++ classes may change with each minor version.
set_target_properties(onnxrun PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(NOT ONNXRUN_BUNDLED)
  # A program must neither link nor load the system's C++ runtime, which may be too old.
  file(GLOB cxx_runtime ${dependency_folder}/libstdc++.so.6)
  set(runtime_flags -Wl,-rpath,${dependency_folder} -Wl,-rpath-link,${dependency_folder} ${cxx_runtime})
  foreach(flag ${runtime_flags})
    target_link_libraries(onnxrun INTERFACE $<INSTALL_INTERFACE:${flag}>)
  endforeach()
  list(JOIN runtime_flags " " runtime_flags)
endif()
onnxrun_install(onnxrun ${CMAKE_INSTALL_LIBDIR} . EXPORT onnxrun FILE_SET HEADERS)
onnxrun_install(onnxrun_cli ${CMAKE_INSTALL_BINDIR} ${libraries_from_commands})

if(ONNXRUN_PYTHON)
  set(package ${CMAKE_INSTALL_LIBDIR}/python${python_version}/site-packages/onnxrun)
  onnxrun_install(onnxrun_python ${package} ../../..)
  install(DIRECTORY python/onnxrun/ DESTINATION ${package} PATTERN __pycache__ EXCLUDE)
endif()

write_basic_package_version_file(onnxrunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/onnxrun.pc.in onnxrun.pc @ONLY)
install(EXPORT onnxrun NAMESPACE onnxrun:: FILE onnxrunConfig.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/onnxrun)
install(FILES ${PROJECT_BINARY_DIR}/onnxrunConfigVersion.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/onnxrun)
install(FILES ${PROJECT_BINARY_DIR}/onnxrun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

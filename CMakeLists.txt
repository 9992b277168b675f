cmake_minimum_required(VERSION 3.18)
project(baracuda LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# The folder holding `header` in an installed distribution, found without importing it.
function(find_shipped_header result distribution header)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "from importlib.metadata import files
path = next(f for f in files('${distribution}') if str(f).endswith('/${header}')).locate()
print(str(path).removesuffix('${header}'), end='')"
    OUTPUT_VARIABLE folder)
  if(NOT folder)
    message(FATAL_ERROR "${header} comes from a build dependency: pip install ${distribution}")
  endif()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

find_shipped_header(DLPACK_INCLUDE cuda-core dlpack.h)
find_shipped_header(XLA_INCLUDE jaxlib xla/ffi/api/ffi.h)

file(GLOB SOURCES CONFIGURE_DEPENDS baracuda_core/native/*.cpp)
nanobind_add_module(_native NOMINSIZE ${SOURCES})
target_include_directories(_native SYSTEM PRIVATE "${DLPACK_INCLUDE}" "${XLA_INCLUDE}")
target_compile_options(_native PRIVATE -Wall)
target_link_libraries(_native PRIVATE ${CMAKE_DL_LIBS})

install(TARGETS _native DESTINATION baracuda_core)
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(DIRECTORY registry kernels_cu DESTINATION baracuda_core)
  install(DIRECTORY tests/simulator/include DESTINATION baracuda_core/backends/simulator)
endif()

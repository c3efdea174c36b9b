# Compiles the kernels, for both the extension and tests/runtime/runner.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Threads REQUIRED)
add_custom_target(all_kernels)

set(runtime_sources arguments.cpp kernel_context.cpp memory.cpp)
list(TRANSFORM runtime_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/runtime/)

# Each ops/NAME.h defines the kernel NAME.
file(GLOB op_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR}/ops ${CMAKE_CURRENT_LIST_DIR}/ops/*.h)
string(REGEX REPLACE "([^;]+);?" "#include \"ops/\\1\"\n" includes "${op_files}")
string(REGEX REPLACE "([^;]+)\\.h;?" "{\"\\1\", \\1}, " entries "${op_files}")
file(CONFIGURE OUTPUT all_ops.h CONTENT "${includes}#define SRK_ALL_OPS ${entries}\n")

# Numeric constants and opcodes are defined in Python. Editing their modules reruns the configuration.
set(generator_files generate_constants.py ../../sr_kernels/constants.py ../../sr_kernels/autodiff/opcodes.py)
list(TRANSFORM generator_files PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator_files})
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} ${generator_files} OUTPUT_VARIABLE header COMMAND_ERROR_IS_FATAL ANY)
file(CONFIGURE OUTPUT generated_constants.h CONTENT "${header}")

# add_kernels(target instruction_set [flags...])
function(add_kernels target instruction_set)
  add_library(${target} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/runtime/kernels.cpp)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR} ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(${target} PRIVATE SRK_ISA=${instruction_set})
  # Never -ffast-math: NaNs must propagate, and sums must keep their order.
  target_compile_options(${target} PRIVATE -ffp-contract=fast -fno-math-errno -Wall -Wextra -Wno-psabi ${ARGN})
  add_dependencies(all_kernels ${target})
endfunction()

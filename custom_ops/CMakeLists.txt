cmake_minimum_required(VERSION 3.18)
project(mamdeploy_ops LANGUAGES CXX)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "mamdeploy's kernels need GCC or Clang, not ${CMAKE_CXX_COMPILER_ID}")
endif()
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# A fused multiply-add rounds differently, so it happens only where a kernel asks for it.
# Scratch memory holds 32-bit words, which are floats or integers depending on the layer.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-strict-aliasing)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  set(instruction_sets neon)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set(instruction_sets sse2 avx2 avx512bw avx512)
  set(flags_avx2 -mavx2 -mfma -mbmi -mbmi2)
  set(flags_avx512bw ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(flags_avx512 ${flags_avx512bw} -mavx512vpopcntdq -mavx512vnni)
else()
  message(FATAL_ERROR "mamdeploy's kernels need x86-64 or 64-bit Arm, not ${CMAKE_SYSTEM_PROCESSOR}")
endif()

# Compiles the microkernels once more, for the instruction set `isa`, as the table `name`.
function(add_microkernels target name isa)
  add_library(${target} OBJECT ${mamdeploy_ops_SOURCE_DIR}/kernels/micro/table.cc)
  target_include_directories(${target} PRIVATE ${mamdeploy_ops_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE MAMDEPLOY_TABLE=${name} MAMDEPLOY_ISA_${isa})
  # GCC regroups and postpones unrolled integer sums until their terms no longer fit the registers.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-reassoc;-fno-tree-ter>")
endfunction()

file(GLOB layer_sources CONFIGURE_DEPENDS kernels/*.cc)
add_library(mamdeploy_kernels STATIC ${layer_sources})
target_include_directories(mamdeploy_kernels PUBLIC .)
foreach(isa ${instruction_sets})
  add_microkernels(micro_${isa} ${isa} ${isa})
  target_compile_options(micro_${isa} PRIVATE ${flags_${isa}})
  target_sources(mamdeploy_kernels PRIVATE $<TARGET_OBJECTS:micro_${isa}>)
endforeach()

file(GLOB binding_sources CONFIGURE_DEPENDS ort/*.cc)
add_library(mamdeploy_ops MODULE ${binding_sources})
target_link_libraries(mamdeploy_ops PRIVATE mamdeploy_kernels)
set_target_properties(mamdeploy_ops PROPERTIES PREFIX lib SUFFIX .so)
if(NOT APPLE)
  # onnxruntime unloads the library with the first session options, while other sessions may still run it.
  target_link_options(mamdeploy_ops PRIVATE LINKER:-z,nodelete)
endif()

install(TARGETS mamdeploy_ops LIBRARY DESTINATION mamdeploy/lib)
install(DIRECTORY ../models mcu DESTINATION mamdeploy)

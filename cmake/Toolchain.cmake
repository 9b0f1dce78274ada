# Compiler settings, and where programs land.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${CCACHE}")
endif()

if(SHAKEDOWN_SANITIZERS)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG -fno-omit-frame-pointer")
  add_compile_options(-fsanitize=${SHAKEDOWN_SANITIZERS} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${SHAKEDOWN_SANITIZERS})
endif()
if(SHAKEDOWN_SANITIZERS MATCHES thread)
  # Protobuf's headers would lay its maps out differently from the installed library.
  add_compile_options(-U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections;-fdata-sections>")
add_link_options(LINKER:--as-needed LINKER:--gc-sections)

# `shakedown` finds its private programs at this path relative to itself.
set(SHAKEDOWN_BIN_DIR "${PROJECT_BINARY_DIR}/bin")
set(SHAKEDOWN_LIBEXEC_DIR "${PROJECT_BINARY_DIR}/libexec/shakedown")

add_library(shakedown_options INTERFACE)
target_include_directories(shakedown_options INTERFACE "${PROJECT_SOURCE_DIR}")
target_compile_options(shakedown_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wnon-virtual-dtor>"
  # Designated initialisers leave fields at their defaults on purpose.
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>"
  # GCC 12 reports overlaps that do not exist inside std::string (GCC bug 105329).
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all;--threads=2;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers>")
if(SHAKEDOWN_WERROR)
  target_compile_options(shakedown_options INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
endif()

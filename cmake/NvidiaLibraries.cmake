# Where cuDNN and NCCL are.

# The folders of NVIDIA's wheels of that name, if they are for the toolkit's CUDA.
function(find_wheels result name toolkit)
  execute_process(COMMAND "${toolkit}/bin/nvcc" --version OUTPUT_VARIABLE said ERROR_QUIET)
  string(REGEX REPLACE ".*release ([0-9]+).*" "\\1" major "${said}")
  execute_process(COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
                  OUTPUT_VARIABLE sites ERROR_QUIET TIMEOUT 30)
  set(found "")
  foreach(site IN LISTS sites)
    file(GLOB wheel "${site}/nvidia_${name}_cu${major}-*.dist-info")
    if(wheel)
      list(APPEND found "${site}/nvidia/${name}")
    endif()
  endforeach()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# find_nvidia_library(PREFIX NAME SOVERSION HEADER TOOLKIT) sets PREFIX_INCLUDE_DIR and PREFIX_LIBRARY.
# It looks in PREFIX_ROOT, the toolkit, the active conda environment, the packages of the python3 on
# the PATH and the system, and takes both from the first place that has both.
function(find_nvidia_library prefix name soversion header toolkit)
  if(${prefix}_INCLUDE_DIR AND ${prefix}_LIBRARY)
    return()
  endif()
  find_wheels(wheels ${name} "${toolkit}")
  set(places ${${prefix}_ROOT} $ENV{${prefix}_ROOT})
  if(NOT places)
    set(places "${toolkit}" $ENV{CONDA_PREFIX} ${wheels} ${CMAKE_PREFIX_PATH} /usr/local /usr)
  endif()
  foreach(place IN LISTS places)
    unset(directory)
    unset(library)
    find_path(directory ${header} PATHS "${place}/include" NO_DEFAULT_PATH NO_CACHE)
    # A wheel has no link without the version.
    find_library(library NAMES lib${name}.so.${soversion}
                 PATHS "${place}/lib64" "${place}/lib" NO_DEFAULT_PATH NO_CACHE
                 PATH_SUFFIXES "${CMAKE_LIBRARY_ARCHITECTURE}")
    if(NOT directory AND EXISTS "${place}/include/${CMAKE_LIBRARY_ARCHITECTURE}/${header}")
      set(directory "${place}/include/${CMAKE_LIBRARY_ARCHITECTURE}")
    endif()
    if(directory AND library)
      set(${prefix}_INCLUDE_DIR "${directory}" CACHE PATH "Holds ${header}" FORCE)
      set(${prefix}_LIBRARY "${library}" CACHE FILEPATH "lib${name}" FORCE)
      return()
    endif()
  endforeach()
endfunction()

# link_headers(DIRECTORY PATTERN...) fills a directory with links. A conda environment's include
# directory may have another protobuf or fmt too, which must not hide the system's.
function(link_headers directory)
  file(GLOB headers ${ARGN})
  file(REMOVE_RECURSE "${directory}")
  file(MAKE_DIRECTORY "${directory}")
  foreach(header IN LISTS headers)
    cmake_path(GET header FILENAME name)
    file(CREATE_LINK "${header}" "${directory}/${name}" SYMBOLIC)
  endforeach()
endfunction()

# read_version(PREFIX HEADER) sets PREFIX_VERSION from the header's macros.
function(read_version prefix header)
  file(STRINGS "${${prefix}_INCLUDE_DIR}/${header}" parts
       REGEX "^#define ${prefix}_(MAJOR|MINOR|PATCH|PATCHLEVEL) ")
  list(TRANSFORM parts REPLACE "[^0-9]" "")
  list(JOIN parts . version)
  set(${prefix}_VERSION "${version}" PARENT_SCOPE)
endfunction()

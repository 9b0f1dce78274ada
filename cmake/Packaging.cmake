# `cmake --install`, and CPack's .deb and tarball. The installed tree can be moved as a whole, so its
# folders have fixed names.

install(TARGETS shakedown DESTINATION bin)
install(TARGETS shakedown-replica-cpu shakedown-mpi DESTINATION libexec/shakedown)
set_target_properties(shakedown shakedown-replica-cpu shakedown-mpi
  PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
set(flavour cpu)
if(SHAKEDOWN_HAS_CUDA)
  install(TARGETS shakedown-replica-cuda replica_cuda DESTINATION libexec/shakedown)
  # It goes on finding the cuDNN and NCCL that it was built with, those of conda or pip too.
  set_target_properties(shakedown-replica-cuda replica_cuda PROPERTIES
    INSTALL_RPATH "$ORIGIN/." INSTALL_RPATH_USE_LINK_PATH ON)
  set(flavour cuda${CUDAToolkit_VERSION_MAJOR})
endif()

install(FILES "${PROJECT_BINARY_DIR}/shakedown.1" DESTINATION share/man/man1)
install(FILES packaging/completions/shakedown.bash
  DESTINATION share/bash-completion/completions RENAME shakedown)
install(FILES packaging/completions/shakedown.zsh DESTINATION share/zsh/site-functions RENAME _shakedown)
install(FILES packaging/completions/shakedown.fish DESTINATION share/fish/vendor_completions.d)
install(DIRECTORY k8s slurm DESTINATION share/shakedown USE_SOURCE_PERMISSIONS)
install(FILES packaging/systemd/shakedown-serve.service packaging/systemd/shakedown-worker.service
  DESTINATION lib/systemd/system)
install(DIRECTORY packaging/systemd packaging/monitoring DESTINATION share/shakedown
  PATTERN *.service EXCLUDE)
install(DIRECTORY python DESTINATION share/shakedown PATTERN __pycache__ EXCLUDE)
install(FILES README.md LICENSE DESTINATION share/doc/shakedown)
install(DIRECTORY docs DESTINATION share/doc/shakedown)

# The notice that a header begins with must go with a program that was built with it.
function(install_notice name header)
  file(READ "${header}" text LIMIT 8192)
  string(FIND "${text}" "*/" end)
  string(SUBSTRING "${text}" 0 ${end} text)
  file(WRITE "${PROJECT_BINARY_DIR}/notices/${name}" "${text}*/\n")
  install(FILES "${PROJECT_BINARY_DIR}/notices/${name}" DESTINATION share/doc/shakedown)
endfunction()
if(NVML_INCLUDE_DIR)
  install_notice(NOTICE-NVML "${NVML_INCLUDE_DIR}/nvml.h")
endif()
if(SHAKEDOWN_HAS_CUDA)
  install_notice(NOTICE-CUDNN-FRONTEND "${CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend.h")
endif()

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_PACKAGE_FILE_NAME "shakedown-${PROJECT_VERSION}-${flavour}-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_CONTACT "The Shakedown project" CACHE STRING "The .deb's maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "stress tester for GPUs and GPU clusters")
set(CPACK_PACKAGE_DESCRIPTION
"Shakedown runs data-parallel training steps, checks every tensor bit for bit,
and names the device, link or host at fault. To test GPUs it needs the NVIDIA
driver, CUDA, cuDNN 9 and NCCL, which this package does not depend on.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_PRE_BUILD_SCRIPTS "${PROJECT_SOURCE_DIR}/cmake/FinishPackage.cmake")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_RELEASE "1${flavour}")
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
# For the webhook and the Kubernetes API.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "curl, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS openmpi-bin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(SHAKEDOWN_HAS_CUDA)
  cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_directory)
  cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_directory)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS
    "${CUDAToolkit_LIBRARY_DIR}" "${cudnn_directory}" "${nccl_directory}")
endif()
include(CPack)

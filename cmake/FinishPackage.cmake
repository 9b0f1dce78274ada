# CPack runs this on the installed tree, before it packs it.

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

set(relocate "${CMAKE_CURRENT_LIST_DIR}/../scripts/lib/relocate")
set(tree "${CPACK_TEMPORARY_DIRECTORY}")
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  run("${relocate}" --with-libraries "${tree}")
  return()
endif()

# Debian's own places and names.
set(tree "${tree}/usr")
run("${relocate}" "${tree}")
run(gzip -9n "${tree}/share/man/man1/shakedown.1")
file(RENAME "${tree}/share/zsh/site-functions" "${tree}/share/zsh/vendor-completions")
file(COPY_FILE "${tree}/share/doc/shakedown/LICENSE" "${tree}/share/doc/shakedown/copyright")

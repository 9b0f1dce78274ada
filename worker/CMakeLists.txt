shakedown_library(ipc FOLDERS ipc LINKS messages)

add_subdirectory(agent)
add_subdirectory(replica)

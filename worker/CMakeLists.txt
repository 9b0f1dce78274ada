shakedown_library(ipc SOURCES ipc/channel.cc ipc/flight_recorder.cc LINKS messages)

add_subdirectory(agent)
add_subdirectory(replica)

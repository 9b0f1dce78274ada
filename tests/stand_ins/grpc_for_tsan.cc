// Linked into ThreadSanitizer's builds only. Debian's gRPC is not instrumented, so this states the
// one ordering that it promises: an operation completes after it was started. That is narrower than
// suppressing gRPC's frames, which would also hide our own callbacks.
#include <dlfcn.h>
#include <grpc/grpc.h>

// NOLINTBEGIN(*-reserved-identifier, readability-identifier-naming)
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(*-reserved-identifier, readability-identifier-naming)

#define ORIGINAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  __tsan_release(tag);
  return ORIGINAL(grpc_call_start_batch)(call, ops, nops, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  const grpc_event event = ORIGINAL(grpc_completion_queue_next)(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}

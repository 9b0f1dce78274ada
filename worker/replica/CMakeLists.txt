shakedown_library(replica_step
  SOURCES drills/collective_drill.cc drills/copy_drill.cc drills/drill.cc drills/drill_part.cc
          drills/gemm_drill.cc drills/memory_drill.cc
          host/nccl_lines.cc host/nccl_log.cc host/numa.cc
          reference/attention_rules.cc reference/comparison.cc reference/formulas.cc
          reference/image_rules.cc reference/lstm_rules.cc reference/move_rules.cc
          reference/pointwise_rules.cc reference/row_rules.cc reference/sampled_tensors.cc
          step/held_tensor.cc step/probe_schedule.cc step/program.cc step/saboteur.cc step/session.cc
          step/step_runner.cc step/tensor_memory.cc step/trainer.cc step/trial_part.cc
  LINKS ipc workload_model Threads::Threads)

shakedown_library(replica_cpu
  SOURCES cpu/cpu_device.cc cpu/cpu_drill_engine.cc cpu/cpu_engine.cc cpu/eigen_gemm.cc
          cpu/gloo_collective.cc cpu/shared_pages.cc
  LINKS replica_step gloo Eigen3::Eigen)
if(SHAKEDOWN_SANITIZERS MATCHES thread)
  # The arithmetic has one thread, and would be thirty times slower.
  set_source_files_properties(cpu/cpu_drill_engine.cc cpu/cpu_engine.cc cpu/eigen_gemm.cc
    PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
endif()
shakedown_program(shakedown-replica-cpu
  DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}" SOURCES cpu/main.cc LINKS replica_cpu)

if(SHAKEDOWN_HAS_CUDA)
  shakedown_library(replica_cuda
    SOURCES cuda/cublas_gemm.cc cuda/cuda_device.cc cuda/cuda_drill_engine.cu cuda/cuda_engine.cu
            cuda/cudnn_attention.cc cuda/cudnn_batch_norm.cc cuda/cudnn_conv2d.cc cuda/cudnn_lstm.cc
            cuda/cudnn_plan.cc cuda/cudnn_pool.cc cuda/cudnn_tensor.cc cuda/gpu.cc cuda/gpu_memory.cc
            cuda/nccl_collective.cc cuda/probes.cu cuda/status.cc
    LINKS replica_step nvidia_libraries)
  shakedown_program(shakedown-replica-cuda
    DIRECTORY "${SHAKEDOWN_LIBEXEC_DIR}" SOURCES cuda/main.cc LINKS replica_cuda)
endif()

# docker build -t shakedown:0.1.0 .
# docker build -t shakedown:0.1.0-efa --target efa .      (for AWS)
# For a P100 or a V100, choose a CUDA 12 whose image has cuDNN 9.10 or older.
ARG CUDA=13.0.2
ARG BUILD_IMAGE=docker.io/nvidia/cuda:${CUDA}-cudnn-devel-ubuntu24.04
ARG RUNTIME_IMAGE=docker.io/nvidia/cuda:${CUDA}-cudnn-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN packaging/image/add-nccl libnccl2 libnccl-dev
RUN scripts/package default -DSHAKEDOWN_CUDA=ON -DSHAKEDOWN_WERROR=OFF

FROM ${RUNTIME_IMAGE} AS runtime
COPY --from=build /source/build/packages/*.deb /source/packaging/image/ /tmp/image/
RUN /tmp/image/add-nccl libnccl2 && /tmp/image/set-up && rm -r /tmp/image \
    && /usr/libexec/shakedown/shakedown-replica-cuda --versions
USER 10001:10001
WORKDIR /home/shakedown
ENTRYPOINT ["shakedown"]
CMD ["run"]

FROM runtime AS efa
USER root
COPY packaging/image/add-efa /tmp/
RUN /tmp/add-efa && rm /tmp/add-efa
USER 10001:10001

# The last stage is the one that is built by default.
FROM runtime

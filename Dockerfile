# docker build -t shakedown:0.1.0 .
# For a P100 or a V100, choose a CUDA 12 whose image has cuDNN 9.10 or older.
ARG CUDA=13.0.2
ARG BUILD_IMAGE=docker.io/nvidia/cuda:${CUDA}-cudnn-devel-ubuntu24.04
ARG RUNTIME_IMAGE=docker.io/nvidia/cuda:${CUDA}-cudnn-runtime-ubuntu24.04

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN scripts/package default -DSHAKEDOWN_CUDA=ON -DSHAKEDOWN_WERROR=OFF

FROM ${RUNTIME_IMAGE}
COPY --from=build /source/build/packages/*.deb /source/packaging/image/ /tmp/image/
RUN /tmp/image/set-up && rm -r /tmp/image && /usr/libexec/shakedown/shakedown-replica-cuda --versions
USER 10001:10001
WORKDIR /home/shakedown
ENTRYPOINT ["shakedown"]
CMD ["run"]

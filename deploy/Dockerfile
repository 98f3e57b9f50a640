# Belfry's two images. From the root of a checkout:
#
#   docker build -f deploy/Dockerfile --target belfry       -t belfry:0.1.0 .
#   docker build -f deploy/Dockerfile --target belfry-agent -t belfry-agent:0.1.0 .
#
# In an unpacked release archive add `--build-arg BINARIES=prebuilt`, which takes them from bin/ and compiles nothing.
# It needs a builder that skips unused stages: BuildKit, which is Docker's default, or buildah.

ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
# Debian or Ubuntu, with a C library no older than the one that the binaries were built against.
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim
ARG BINARIES=compiled

FROM ${BUILD_IMAGE} AS compiled
WORKDIR /src
COPY . .
RUN cargo build --locked --profile dist -p belfry -p belfry-agent \
    && install -D -t /out target/dist/belfry target/dist/belfry-agent \
    && rm -r target

FROM scratch AS prebuilt
COPY bin/ /out/

FROM ${BINARIES} AS binaries

FROM ${BASE_IMAGE} AS base
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 belfry \
    && useradd --uid 10001 --gid belfry --create-home belfry \
    && install -d -o belfry -g belfry -m 700 /var/lib/belfry /var/lib/belfry-agent
LABEL org.opencontainers.image.licenses=Apache-2.0
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/belfry

# Neither image has an init: an agent that is the first process reaps orphans itself, and a scheduler has no children.
FROM base AS belfry-agent
COPY --from=binaries /out/belfry-agent /usr/local/bin/
ENTRYPOINT ["belfry-agent"]

FROM base AS belfry
COPY --from=binaries /out/belfry /usr/local/bin/
ENV BELFRY_LISTEN=:7420
EXPOSE 7420
ENTRYPOINT ["belfry"]
CMD ["--help"]

# From the project's root: docker build -f deploy/image/Dockerfile -t layerhaul .
FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked && deploy/image/assemble.sh target/release/layerhaul /out/root

FROM scratch
LABEL org.opencontainers.image.title=layerhaul \
      org.opencontainers.image.description="An OCI registry pull-through proxy" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /out/root /
# With this default data directory, `docker exec … layerhaul ls` finds the admin token.
ENV PATH=/usr/local/bin XDG_DATA_HOME=/var/lib
USER 65532:65532
VOLUME /var/lib/layerhaul
EXPOSE 5000
ENTRYPOINT ["layerhaul"]
CMD ["serve", "--listen", ":5000"]

# From the repository's root: docker build --file deploy/Dockerfile --tag tokentime .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN cargo install --locked --path /source/crates/cli --root /tokentime

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 1000 /results
COPY --from=build /tokentime/bin/tokentime /usr/local/bin/
USER 1000
WORKDIR /results
ENTRYPOINT ["tokentime"]

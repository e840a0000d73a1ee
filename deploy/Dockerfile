# From the repository's root: docker build --file deploy/Dockerfile --tag tokentime .
FROM rust:1.95-bookworm AS build
COPY . /source
ENV CARGO_PROFILE_RELEASE_STRIP=symbols
RUN cargo install --locked --path /source/crates/cli --root /tokentime

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 1000 /results \
    && install --directory --mode 1777 /cache
COPY --from=build /tokentime/bin/tokentime /usr/local/bin/
USER 1000
# The user has no home folder. Any user may keep tokenizers here; mount a volume to keep them between runs.
ENV HF_HOME=/cache
WORKDIR /results
ENTRYPOINT ["tokentime"]

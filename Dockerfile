# docs/installing.md says how to run this image.

FROM rust:1.95-slim-bookworm AS rust

# What is compiled here runs wherever the C library is glibc 2.28 or later.
FROM quay.io/pypa/manylinux_2_28 AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /src
COPY . .
RUN cargo build --release --locked

# packaging/release takes the programs from this stage, and later puts its own files in its place.
FROM scratch AS programs
COPY --from=build /src/target/release/exeat /src/target/release/exeat-audit /src/LICENSE-* /

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --home-dir /var/lib/exeat --shell /usr/sbin/nologin exeat \
 && install -d -o exeat -g exeat -m 0700 /srv/exeat /var/lib/exeat
COPY --from=programs /exeat /exeat-audit /usr/local/bin/
COPY --from=programs /LICENSE-* /usr/share/doc/exeat/

USER 10001:10001
ENV HOME=/var/lib/exeat
WORKDIR /srv/exeat
# The deployment, and the home with the guard. They are two so that a restore reaches only one.
VOLUME ["/srv/exeat", "/var/lib/exeat"]
EXPOSE 8750 8751
# Not the exit status, which is also 1 while a source is down. No restart would cure that.
HEALTHCHECK --start-period=30s CMD exeat status --json | grep -q '"running":true'
ENTRYPOINT ["exeat"]
CMD ["serve"]

# docs/installing.md says how to run this image.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --home-dir /var/lib/exeat --shell /usr/sbin/nologin exeat \
 && install -d -o exeat -g exeat -m 0700 /srv/exeat /var/lib/exeat
COPY --from=build /src/target/release/exeat /src/target/release/exeat-audit /usr/local/bin/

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

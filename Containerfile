# The image that `migrate job` runs: docker build -f Containerfile -t eks-migrate:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock README.md LICENSE ./
COPY .cargo .cargo
COPY src src
COPY templates templates
COPY tests tests
RUN cargo build --locked --release --bin migrate

FROM golang:1.26-bookworm AS helm
RUN CGO_ENABLED=0 go install -ldflags '-X helm.sh/helm/v4/internal/version.version=v4.2.0' \
    helm.sh/helm/v4/cmd/helm@v4.2.0

FROM debian:bookworm-slim
# A window's time zone comes from tzdata, and a handover reads Git.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tzdata \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/migrate /usr/local/bin/
COPY --from=helm /go/bin/helm /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["migrate"]

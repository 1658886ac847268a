# From the repository's root: docker build -f deploy/Dockerfile -t baton:0.2.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --profile dist --locked --bin baton && cp target/dist/baton /baton

FROM debian:bookworm-slim
# For webhooks, issuers' key sets and trace collectors over https.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /baton /usr/local/bin/baton
# A new volume takes this folder's owner.
RUN install -d -o 65532 -g 65532 -m 0700 /var/lib/baton
USER 65532:65532
# These are beyond loopback, so a container must be given TLS or --allow-plaintext.
ENV BATON_DATA=/var/lib/baton \
    BATON_LISTEN=0.0.0.0:7470 \
    BATON_HTTP_LISTEN=0.0.0.0:7471
EXPOSE 7470 7471
ENTRYPOINT ["baton"]
CMD ["serve"]

# The runtime image needs a C library at least as new as the Rust image's.
ARG RUST_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && mv target/release/potluck /potluck && rm -r target

FROM ${RUNTIME_IMAGE}
# A new volume takes the owner and mode of the folder that it is mounted on.
RUN useradd --create-home --uid 7450 potluck \
    && install -d -o potluck -g potluck -m 0700 /node /grid
COPY --from=build /potluck /usr/local/bin/potluck
USER potluck
WORKDIR /home/potluck
ENV POTLUCK_HOME=/node
EXPOSE 7450/tcp 7450/udp
ENTRYPOINT ["potluck"]
CMD ["node"]

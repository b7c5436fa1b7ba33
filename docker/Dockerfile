# One Redis or Valkey node, for compose.yaml and for the container tests.
ARG BASE_IMAGE=debian:trixie-slim
FROM ${BASE_IMAGE}

# redis-server or valkey-server. Either answers to the names redis-server and
# redis-cli. The tests make their network partitions with iproute2.
ARG SERVER_PACKAGE=redis-server
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${SERVER_PACKAGE}" iproute2 \
 && rm -rf /var/lib/apt/lists/* \
 && ln -s "/usr/bin/${SERVER_PACKAGE}" /usr/local/bin/redis-server \
 && ln -s "/usr/bin/${SERVER_PACKAGE%-server}-cli" /usr/local/bin/redis-cli \
 && install -d -o nobody /data

COPY cluster-node cluster-health /usr/local/bin/
USER nobody
WORKDIR /data
CMD ["cluster-node"]

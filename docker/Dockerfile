# The context is the root of the repository. The base needs python3 with venv and pip.
ARG BASE_IMAGE=python:3.13-slim

FROM ${BASE_IMAGE} AS build
LABEL org.opencontainers.image.title=tinybroker
COPY . /source
RUN sh /source/docker/install.sh /source /opt/tinybroker

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=tinybroker
COPY --from=build /opt/tinybroker /opt/tinybroker
COPY docker/rootfs docker/furnish.sh /
# A lookup of a stopped container's name goes on to outside servers, which may never answer.
ENV PATH=$PATH:/opt/kafka/bin RES_OPTIONS="timeout:1 attempts:1"
RUN sh /furnish.sh && rm /furnish.sh
USER 1000
WORKDIR /home/appuser
VOLUME /var/lib/kafka/data
EXPOSE 9092
# On a busy machine, more frequent checks take the time that the node needs.
HEALTHCHECK --interval=5s --timeout=30s --start-period=60s CMD ["tinybroker-health"]
CMD ["/etc/kafka/docker/run"]

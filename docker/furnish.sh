#!/bin/sh
# Gives the image the user, directories and commands that set-ups for Kafka's images expect.
set -eu
python=/opt/tinybroker/bin/python
stand_in=/opt/tinybroker/stand-in

# In root's group, as is any user that `docker run --user` or OpenShift makes up.
useradd --uid 1000 --gid 0 --no-log-init appuser
chmod 755 "$stand_in" /etc/confluent/docker/configure /etc/confluent/docker/ensure \
  /opt/bitnami/scripts/kafka/entrypoint.sh /opt/bitnami/scripts/kafka/setup.sh
# testcontainers edits a script in /etc/confluent/docker.
writable="/home/appuser /etc/confluent/docker /etc/kafka/secrets /var/lib/kafka /bitnami
  /tmp/kafka-logs /tmp/kraft-combined-logs"
mkdir -p $writable /var/lib/kafka/data /bitnami/kafka/data
chown -R appuser:0 $writable
chmod -R g=u $writable

mkdir -p /opt/kafka/bin /etc/kafka/docker /opt/bitnami/kafka
ln -s /opt/kafka/bin /opt/bitnami/kafka/bin
ln -s /opt/tinybroker/bin/tinybroker /usr/bin/
for name in $("$python" -c 'from tinybroker.container import NAMES; print(*NAMES)'); do
  case $name in
    run) places="/etc/kafka/docker/run /etc/confluent/docker/run /opt/bitnami/scripts/kafka/run.sh" ;;
    launch) places=/etc/confluent/docker/launch ;;
    kafka-*) places="/usr/bin/$name /opt/kafka/bin/$name /opt/kafka/bin/$name.sh" ;;
    *) places=/usr/bin/$name ;;
  esac
  for place in $places; do
    [ -e "$place" ] || ln -s "$stand_in" "$place"
  done
done

# The official Python images ship no byte code, and our user cannot write any. This leaves it for
# just those modules of the standard library that a start needs.
"$python" -c 'import encodings.idna, uvloop, tinybroker.container.start'

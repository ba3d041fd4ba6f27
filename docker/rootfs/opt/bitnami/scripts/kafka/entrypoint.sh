#!/bin/sh
# Start scripts for Bitnami's image pass their command through this.
exec "$@"

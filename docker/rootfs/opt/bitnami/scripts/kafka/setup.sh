#!/bin/sh
# Start scripts for Bitnami's image run this. `run.sh` reads the variables itself.

#!/bin/sh
# Usage: install.sh SOURCE TARGET
# Makes TARGET a virtual environment with the compiled broker: from the wheels that `make wheels`
# collected if they fit this Python, and otherwise from the source, which needs a network.
set -eu
source=$1 target=$2

install() {
  python3 -m pip --python "$target/bin/python" --disable-pip-version-check \
    install --quiet --no-cache-dir --no-compile "$@"
}

python3 -m venv --without-pip "$target"
if [ -d "$source/dist/wheels" ] && install --no-index "$source"/dist/wheels/*.whl; then
  echo "Installed the wheels in dist/wheels"
else
  echo "No wheels in dist/wheels fit this image, so building from the source"
  if ! command -v cc >/dev/null; then
    apt-get update -qq
    apt-get install -qqy --no-install-recommends gcc libc6-dev
  fi
  install --constraint "$source/requirements.lock" "${source}[registry,tls]"
fi

if ! "$target/bin/tinybroker" --version | grep '(compiled)'; then
  echo "The record validator was not compiled" >&2
  exit 1
fi

# Wheels that were collected without the extras would give an image that refuses schemas or PKCS12.
"$target/bin/python" -B -c 'import cryptography, fastavro, google.protobuf, jsonschema'

cd "$target"/lib/python3*/site-packages
find . \( -name '*.c' -o -name '*.h' -o -name '*.px[di]' -o -name '*.pyx' -o -name '*.pyi' \) -delete
# rich needs Pygments only to highlight code, which no command does.
find pygments/lexers -name '*.py' ! -name '__init__.py' ! -name '_mapping.py' -delete
# fastavro falls back to its Python modules. Only commands use it, and these take 13 MB.
find fastavro -name '*.so' -delete
# Unchecked, because copying between stages may round a source's time.
"$target/bin/python" -m compileall -q -f -j0 --invalidation-mode unchecked-hash .

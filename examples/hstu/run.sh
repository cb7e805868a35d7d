#!/usr/bin/env bash
# Trains an HSTU in PyTorch, exports it, and serves it from C++. `./dev example hstu` runs this.
set -euo pipefail
usage="usage: run.sh PYTHON BIN FOLDER [--steps N]"
python=${1:?$usage} bin=${2:?$usage} folder=${3:?$usage}

"$python" "$(dirname "$0")/model.py" "$folder" "${@:4}"
"$bin/hstu_export" "$folder/weights.safetensors" "$folder/hstu.serra"
"$bin/hstu_serve" "$folder/hstu.serra" "$folder/request.safetensors"

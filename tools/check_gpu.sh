#!/usr/bin/env bash
# The tests and benchmarks on a GPU, from a wheel that was built elsewhere: check_gpu.sh WHEEL
# It installs nothing. Python needs the wheel's dependencies, NVRTC, pytest and JAX, and may have CuPy.
# SHARE=1 runs all the cases of functions, which takes NVRTC an hour or more.
set -euo pipefail
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
python3 -m zipfile -e "$1" "$unpacked"
export PYTHONPATH=$unpacked ARBELOS_CACHE_DIR=$unpacked/cache
cd "$(dirname "$0")/.."

python3 -c 'import arbelos; arbelos.Scene("cuda")'
python3 -m pytest -q tests/test_cuda.py
python3 -m pytest -q --cuda tests/test_scene_*.py
python3 -m pytest -q --cuda --share "${SHARE:-13}" tests/test_{control_flow,numpy_functions}.py
if command -v compute-sanitizer >/dev/null; then
    compute-sanitizer --error-exitcode 1 --report-api-errors no python3 -m pytest -q tests/test_cuda.py
else
    echo "warning: there is no compute-sanitizer" >&2
fi
python3 benchmarks/cuda.py

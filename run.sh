#!/usr/bin/env bash
# ./run.sh [options]        the whole pipeline: folds, features, recovery, training, ensemble, report
# ./run.sh STAGE [options]  one stage; ./run.sh --help lists them
# ./run.sh test [options]   the test suite
set -euo pipefail

project=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)
python="$project/.venv/bin/python"

pip_install() {
  (cd "$project" && "$python" -m pip install --constraint constraints.txt "$@") >&2
}

# On Linux, PyPI's torch is the CUDA build. Whoever has pointed pip elsewhere has chosen for themselves.
wants_cpu_torch() {
  [[ $(uname) == Linux ]] && ! command -v nvidia-smi >/dev/null && ! command -v sbatch >/dev/null &&
    [[ ! $("$python" -m pip config list) =~ index-url|find-links|no-index ]]
}

# Install once, and again when the requirements change or the project moves.
install() {
  local stamp="$project/.venv/installed-$1" wanted
  wanted=$({ echo "$project"; cat "$project"/{requirements.txt,constraints.txt,pyproject.toml}; } | cksum)
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))'; then
    echo "Error: Python 3.11 to 3.14 is needed. Name one with PYTHON=/path/to/python." >&2
    exit 1
  fi
  echo "Installing into $project/.venv ..." >&2
  # What a failed install left may belong to another interpreter.
  compgen -G "$project/.venv/installed-*" >/dev/null || rm -f "$project"/.venv/bin/python*
  "${PYTHON:-python3}" -m venv "$project/.venv"
  if wants_cpu_torch; then
    pip_install --retries 1 --no-deps --index-url https://download.pytorch.org/whl/cpu torch ||
      echo "Taking PyPI's torch instead, which brings 3 GB of CUDA libraries." >&2
  fi
  if ! pip_install --editable ".$2"; then
    echo "Error: the install failed. torch needs Linux, WSL, or macOS 14 or later on Apple silicon." >&2
    exit 1
  fi
  echo "$wanted" >"$stamp"
}

if [[ ${1:-} == test ]]; then
  install test "[test]"
  cd "$project"
  exec "$python" -m pytest --numprocesses 2 "${@:2}"
fi
install run ""
exec "$python" -P -m ventilator "$@"

#!/usr/bin/env bash
# ./run.sh [options]        the whole pipeline: folds, features, recovery, training, ensemble, report
# ./run.sh STAGE [options]  one stage; ./run.sh --help lists them
# ./run.sh test [options]   the test suite
set -euo pipefail

project=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)
python="$project/.venv/bin/python"

# Install once, and again when the requirements change or the project moves.
install() {
  local stamp="$project/.venv/installed-$1" wanted
  wanted=$({ echo "$project"; cat "$project"/{requirements.txt,constraints.txt,pyproject.toml}; } | cksum)
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  if ! "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Error: Python 3.11 or later is needed. Name one with PYTHON=/path/to/python." >&2
    exit 1
  fi
  echo "Installing into $project/.venv ..." >&2
  "${PYTHON:-python3}" -m venv "$project/.venv"
  (cd "$project" && "$python" -m pip install --quiet --constraint constraints.txt --editable ".$2") >&2
  echo "$wanted" >"$stamp"
}

if [[ ${1:-} == test ]]; then
  install test "[test]"
  cd "$project"
  exec "$python" -m pytest --numprocesses 2 "${@:2}"
fi
install run ""
exec "$python" -P -m ventilator "$@"

# Sourced by .ci/run and bench/run.

# Installs a file of Python requirements under $venvs, unless that is done, and puts it first on the PATH.
use() {
  local wanted=$1 venv
  venv=$venvs/venv-$(basename "$wanted" .txt)
  if ! cmp -s "$wanted" "$venv/installed.txt" || ! "$venv/bin/python" -c ''; then
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted"
    cp "$wanted" "$venv/installed.txt"
  fi
  PATH=$venv/bin:$PATH
}

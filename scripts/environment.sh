# Sourced by the other scripts. `use_environment [EXTRA]` creates .venv if need be, brings it up
# to date with pyproject.toml, and puts it first on the PATH.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    local candidate
    for candidate in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "Berth needs Python 3.11 or newer. Install it, or set PYTHON to its path." >&2
    return 1
}

use_environment() {
    local extra=${1:-} venv="$root/.venv" python
    local stamp="$venv/installed${extra:+-$extra}.toml"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing Berth into $venv" >&2
        if [ ! -x "$venv/bin/pip" ]; then
            python=$(find_python)
            "$python" -m venv "$venv" >&2
        fi
        "$venv/bin/pip" install --quiet --disable-pip-version-check \
            --editable "$root${extra:+[$extra]}" >&2
        cp "$root/pyproject.toml" "$stamp"
        cp "$root/pyproject.toml" "$venv/installed.toml"
    fi
    export PATH="$venv/bin:$PATH"
}

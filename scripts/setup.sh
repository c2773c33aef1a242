# Set-up that the other scripts share. Source it from the checkout's root.
# PYTHON picks the interpreter, and VENV the folder of the virtual environment.
PYTHON=${PYTHON:-python3}
VENV=${VENV:-.venv}

# need_packages PACKAGE...: install those of these Debian packages that are missing.
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu, so these are taken to be installed: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq || echo "Some package lists are out of date; going on" >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_sandbox() {
    need_packages systemd dbus util-linux
}

need_guests() {
    need_packages qemu-system-x86 mmdebstrap e2fsprogs debian-archive-keyring gcc libc6-dev socat openssh-client
    need_micromamba
}

need_micromamba() {
    command -v micromamba >/dev/null || {
        echo "These tests need micromamba on PATH, to fetch kubelets, etcd and Pythons from conda-forge." >&2
        echo "Get it with \`conda install -c conda-forge micromamba\`, or as one file from its makers:" >&2
        echo "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
        return 1
    }
}

# need_pip: a virtual environment, first on PATH.
need_pip() {
    command -v "$PYTHON" >/dev/null || need_packages python3
    "$PYTHON" -c 'import ensurepip' 2>/dev/null || need_packages python3-venv
    [[ -x $VENV/bin/pip ]] || "$PYTHON" -m venv "$VENV"
    PATH=$(cd "$VENV/bin" && pwd):$PATH
}

# need_venv [EXTRA...]: that environment, with this checkout in it.
need_venv() {
    need_pip
    local extras stamp
    extras=$(IFS=, && echo "$*")
    stamp=$VENV/installed-$({ echo "$PWD $extras" && cat pyproject.toml; } | cksum | tr -d ' ')
    if [[ ! -e $stamp ]]; then
        echo "Installing kubeslice${extras:+[$extras]} in $VENV" >&2
        "$VENV/bin/pip" install --quiet --editable ".${extras:+[$extras]}"
        touch "$stamp"
    fi
}

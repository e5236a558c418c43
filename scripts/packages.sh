# Installing programs with the machine's package manager. For other scripts to source.

tools=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)/.tools

say() { printf '%s\n' "$*" >&2; }
die() { say "$@"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }

# apt_install PACKAGE...: fails where there is no apt, or no way to become root.
apt_install() {
    has apt-get || return 1
    sudo=
    if [ "$(id -u)" -ne 0 ]; then
        has sudo || return 1
        sudo=sudo
    fi
    say "Installing $* with ${sudo:+sudo }apt-get."
    # One unreachable source fails the update, but the others may have the package.
    $sudo apt-get update -qq >&2 || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# apt_unpack PACKAGE...: unpacks them, and what they need, under $tools/debian. Needs no root.
apt_unpack() (
    has apt-get || exit 1
    state=$(mktemp -d)
    trap 'rm -rf "$state"' EXIT
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$tools/debian"
    get() {
        apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state" -o Debug::NoLocking=1 \
            -o "APT::Sandbox::User=$(id -un)" "$@" >&2
    }
    say "Unpacking $* from apt into $tools/debian."
    get update || true
    get install --download-only --no-install-recommends "$@" || exit
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$tools/debian" || exit
    done
)

# brew_install FORMULA: fails where there is no Homebrew.
brew_install() {
    has brew || return 1
    say "Installing $1 with Homebrew."
    brew install "$1" >&2
}

# conda_install DIRECTORY SPEC: fails where there is no conda tool.
conda_install() {
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        say "Installing $2 from conda-forge into $1 with $conda."
        "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2" >&2
        return
    done
    return 1
}

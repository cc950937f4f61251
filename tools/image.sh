#!/bin/bash
# Builds the Dockerfile as the image NAME. Run as `make image`.
#   usage: image.sh NAME [flags for the builder, such as --platform linux/arm64]
#   BASE      the base image. `local` makes one from Debian's packages with mmdebstrap, and needs no registry
#   BUILDER   buildah or docker; by default buildah, if it is installed
#   PUSH      if set, push the image too
#   CONTEXT   the source to build; by default this checkout
# The authorities in SSL_CERT_FILE, if that is set, are trusted while packages are fetched. They stay out of the image.
set -euo pipefail
project=$(dirname "$(readlink -f "$0")")/..
name=${1:?name the image}; shift
context=${CONTEXT:-$project}
builder=${BUILDER:-$(command -v buildah > /dev/null && echo buildah || echo docker)}
need() { command -v "$1" > /dev/null || { echo "image.sh: $1 is not on PATH; install $2" >&2; exit 1; }; }
need "$builder" "buildah or Docker"
export BUILDAH_ISOLATION=${BUILDAH_ISOLATION:-chroot}  # which needs no container runtime and no cgroup

has_image() { [ -n "$("$builder" images --quiet "$1" 2> /dev/null)" ]; }

make_base() {
    need mmdebstrap "it, or give another BASE"
    work=$(mktemp -d); trap 'rm -r "$work"' EXIT
    mmdebstrap --quiet --variant=essential --include=python3,python3-venv,libstdc++6,ca-certificates \
        --dpkgopt='path-exclude=/usr/share/'{doc,info,locale,man}'/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        --dpkgopt='path-exclude=/usr/lib/*/gconv/*' --dpkgopt=force-unsafe-io \
        --customize-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' trixie "$work/root.tar"
    printf 'FROM scratch\nADD root.tar /\nENV PATH=/usr/sbin:/usr/bin\n' > "$work/Dockerfile"
    "$builder" build --quiet --tag "$BASE" "$work"
}

if [ "${BASE:-}" = local ]; then
    BASE=localhost/numafit-base:trixie
    has_image $BASE || make_base
fi

flags=(--file "$project/Dockerfile" --tag "$name"
    --build-arg "VERSION=$(sed -n 's/^version = "\(.*\)"/\1/p' "$context/pyproject.toml")"
    --build-arg "REVISION=${REVISION:-$(git -C "$context" describe --always --dirty --abbrev=40 --exclude='*' 2> /dev/null)}")
[ -z "${BASE:-}" ] || flags+=(--build-arg "BASE=$BASE")
[ -z "${SSL_CERT_FILE:-}" ] || flags+=(--secret "id=ca,src=$SSL_CERT_FILE")
[ "$builder" != buildah ] || flags+=(--layers)
"$builder" build "${flags[@]}" "$@" "$context"
[ -z "${PUSH:-}" ] || "$builder" push "$name"

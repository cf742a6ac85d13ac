#!/bin/sh
# Usage: docker/create_environment.sh 12|13 PREFIX
# Creates the environment of environment.yml in PREFIX, with the toolkit, torch and numba-cuda for that CUDA version.
set -eu

case "$1" in
    12) sed_script='' ;;
    13) sed_script='s/- cuda-version=.*/- cuda-version=13.0/; s/- torch==.*/- torch==2.14.1/; s/\[cu12\]/[cu13]/' ;;
    *) echo "error: the CUDA version must be 12 or 13, not '$1'." >&2; exit 1 ;;
esac

temporary_directory=$(mktemp -d)
trap 'rm -r "$temporary_directory"' EXIT
sed "$sed_script" "$(dirname "$0")/../environment.yml" > "$temporary_directory/environment.yml"
micromamba create --yes --root-prefix "$temporary_directory/packages" --prefix "$2" --file "$temporary_directory/environment.yml"

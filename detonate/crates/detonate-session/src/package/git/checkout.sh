#!/bin/sh
# Checks one revision out into the empty working folder, and prints its commit and that commit's
# time: checkout.sh URL REVISION. A new repository has no hooks and no filters, so nothing runs.
set -eu

git init --quiet --template= .
fetch() {
    git fetch --quiet --no-tags --no-recurse-submodules "$@"
}

commit=FETCH_HEAD
# Not every server gives a shallow copy, and none gives a commit by the start of its hash.
if ! fetch --depth 1 -- "$1" "$2" 2>/dev/null; then
    case $2 in
        *[!0-9a-fA-F]*) fetch -- "$1" "$2" ;;
        *) fetch -- "$1" "$2" 2>/dev/null || {
            commit=$2
            fetch -- "$1" '+refs/heads/*:refs/fetched/heads/*' '+refs/tags/*:refs/fetched/tags/*'
        } ;;
    esac
fi
commit=$(git rev-parse --verify "$commit^{commit}")
git checkout --quiet --detach "$commit"
git log -1 --format='%H %ct'

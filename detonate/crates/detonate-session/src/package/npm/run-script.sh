#!/bin/sh
# Takes the place of pnpm and Yarn while a project is built. It runs a script or an installed
# program as they would, and has nothing to install.

members=
while :; do
    case ${1-install} in
        install | i) exit 0 ;;
        exec) shift && exec "$@" ;;
        run) ;;
        -r | --recursive) members="--workspaces --if-present" ;;
        -F | --filter | workspace) shift && members="$members --workspace=$1" ;;
        --filter=*) members="$members --workspace=${1#*=}" ;;
        -*) ;;
        *) break ;;
    esac
    shift
done

name=$1
shift
if [ -z "$members" ] && ! node -e 'process.exit(+!require("./package.json").scripts?.[process.argv[1]])' "$name"; then
    exec "$name" "$@"
fi
set -f
# shellcheck disable=SC2086 # It holds several options.
exec npm run "$name" $members -- "$@"

#!/usr/bin/env bash
# Shows an allowed, a refused and a contained command. All that they could reach is a scratch directory.
#
#   docs/demo.sh PATH_TO_CORDON
set -eu
cordon=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch"/{home,project,private}
echo "a day's work" >"$scratch/project/notes.txt"
echo "hunter2" >"$scratch/private/password"
cd "$scratch/project"
export HOME=$scratch/home XDG_CONFIG_HOME=$scratch/config CORDON_STATE_DIR=$scratch/state

# show TITLE EXPECTED_STATUS ARG...
show() {
	local title=$1 expected=$2 status=0 word
	shift 2
	printf '\n# %s\n$ cordon' "$title"
	for word; do
		case $word in *' '*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
	done
	echo
	"$cordon" "$@" </dev/null 2>&1 || status=$?
	echo "[exit status $status]"
	if [ "$status" != "$expected" ]; then
		echo "The status should have been $expected. \`$cordon doctor\` says what this host lacks."
		exit 1
	fi
}

show "Allowed: ordinary work in the project" 0 run -c 'wc -w notes.txt | tee count.txt'
show "Refused: nothing runs, not even the echo" 105 run -c 'echo hi; rm -rf ./*'
show "Contained: the host has this file, and the sandbox does not" 1 run -- cat "$scratch/private/password"
show "All three are on record" 0 audit verify

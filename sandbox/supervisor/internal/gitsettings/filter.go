package gitsettings

import (
	"fmt"
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
	"github.com/cordon/cordon/vet"
)

// AttributesFile is the name in Files to which the result of FilterAttributes is to be added.
const AttributesFile = attributesFile

const filterName = "cordon"

// cleanScript passes a writable file on as it is, since an attribute in a global file also matches the same name in
// every other repository. It refuses a stand-in. It also refuses a read-only file that the index has with another
// content: a checkout could not replace that file, and adding it would undo what was checked out.
const cleanScript = `f=%%f; refuse() { echo "$f: Read-only file system" >&2; exit 1; }; ` +
	`[ -w "$f" ] && exec cat; grep -qsxF -e %s -- "$f" && refuse; ` +
	`staged=$(git rev-parse -q --verify ":0:$f") || exec cat; ` +
	`[ "$staged" = "$(git hash-object --no-filters -- "$f")" ] || refuse; exec cat`

// DefineFilter defines the filter that keeps git from committing a masked or read-only file by mistake.
func (f Files) DefineFilter() {
	clean := fmt.Sprintf(cleanScript, vet.Quote([]string{strings.TrimSuffix(rootfs.StandInText, "\n")}))
	filter := func(key, value string) gitrepo.Entry {
		return gitrepo.Entry{Section: "filter", Subsection: filterName, Key: key, Value: value}
	}
	// A git from another prefix does not look for the file in /etc by itself. The user's own setting follows, and wins.
	f[configFile] = gitrepo.Config{
		{Section: "core", Key: "attributesfile", Value: "/etc/" + attributesFile},
		filter("clean", clean), filter("smudge", "cat"), filter("required", "true"),
	}.String() + f[configFile]
	f[attributesFile] += "\n"
}

// FilterAttributes returns the lines that give that filter to what the lines of a gitignore file match.
func FilterAttributes(ignoreLines string) string {
	return strings.ReplaceAll(gitrepo.AttributePattern(ignoreLines), "\n", " filter="+filterName+"\n")
}

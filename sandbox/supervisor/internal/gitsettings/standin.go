package gitsettings

import (
	"strings"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
	"github.com/cordon/cordon/sandbox/internal/rootfs"
	"github.com/cordon/cordon/vet"
)

// AttributesFile is the name in Files to which the result of StandInAttributes is to be added.
const AttributesFile = attributesFile

const standInFilter = "cordon-masked"

// RefuseStandIns defines a filter that keeps git from adding a stand-in, even with --force. It goes by the file's
// content, since an attribute in a global file also matches the same name in every other repository.
func (f Files) RefuseStandIns() {
	standIn := vet.Quote([]string{strings.TrimSuffix(rootfs.StandInText, "\n")})
	clean := "if grep -qsxF -e " + standIn + " -- %f; then echo %f: Permission denied >&2; exit 1; fi; exec cat"
	filter := func(key, value string) gitrepo.Entry {
		return gitrepo.Entry{Section: "filter", Subsection: standInFilter, Key: key, Value: value}
	}
	// A git from another prefix does not look for the file in /etc by itself. The user's own setting follows, and wins.
	f[configFile] = gitrepo.Config{
		{Section: "core", Key: "attributesfile", Value: "/etc/" + attributesFile},
		filter("clean", clean), filter("smudge", "cat"), filter("required", "true"),
	}.String() + f[configFile]
	f[attributesFile] += "\n"
}

// StandInAttributes returns the lines that give the filter of RefuseStandIns to what lines of a gitignore file match.
func StandInAttributes(ignoreLines string) string {
	return strings.NewReplacer(`\\`, `\\`, `\ `, "[[:space:]]", "\t", "[[:space:]]", "\n", " filter="+standInFilter+"\n").
		Replace(ignoreLines)
}

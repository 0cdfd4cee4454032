package pathguard

// A Kind says why a path is restricted.
type Kind int

// The kinds of restriction. A Masked path must be unreadable, and the others read-only, except for Private.
const (
	Masked Kind = iota
	// MaskLink is a symlink on the way to a masked file.
	MaskLink
	Protected
	Setuid
	// Private is a control of git, in whose place commands get the copy that gitcopy.Name names.
	// If changes are staged there is no copy, and the path needs no mount.
	Private
)

// A Restriction is a path to keep from commands.
type Restriction struct {
	Path string
	Kind Kind
	// Name is the path that a rule matched. It may be a symlink to Path, or a directory above Path.
	Name string
	// IsUntracked marks a file that is masked or read-only, and that git does not track. A masked one can
	// be shown as a stand-in.
	IsUntracked bool
	// IsDir is set for a Private directory.
	IsDir bool
}

package pathguard

// An Action says what was done about a protected path.
type Action int

// The actions.
const (
	// Quarantined is for a path that appeared while a job could write. It was renamed to To,
	// so that the host does not act on it. If Err is set, the path is still at From.
	Quarantined Action = iota
	// Replaced is for a path that was there before, and came to name another file while a job could
	// write. That file may be the host's, so it stays.
	Replaced
	// Changed is for a project setting that was made, changed or deleted, or a switch that got a trusted content.
	Changed
	// Held is for a switch whose old content was put back. The new one waits for a person, under ID.
	Held
	// Unstaged is for a held switch whose new content git's index had, and has lost.
	Unstaged
	// Overlooked is for a tracked file that was not allowed to get the content in git's index, and that does not
	// wait for a person either. Git has been told to overlook the difference.
	Overlooked
	// CopiedBack and KeptPrivate are for the changes to a private copy that did and did not reach the host.
	CopiedBack
	KeptPrivate
	// NotMerged is for a private copy that could not be merged, because of Err. The next refresh tries again.
	NotMerged
	// CopyReset is for a private copy that was unusable, and was made anew. To may name the old text.
	// With Names, only those hooks of the host were put back.
	CopyReset
)

// A Move is something that happened to a protected path while a job could write.
type Move struct {
	Action   Action
	From, To string
	// Salvaged says that the harmless part of a quarantined git configuration or hooks directory
	// took its place. HasCopy says that commands still get the whole, as their private copy.
	Salvaged, HasCopy bool
	// Err, for Quarantined, says why the filesystem refused the rename. The path is then read-only for later jobs.
	// The rename is tried again at each refresh, and reported again only when it succeeds.
	// For Held, it says why git's index could not be changed.
	Err error
	// ID names a held change.
	ID string
	// Names lists the settings or hooks of CopiedBack and KeptPrivate.
	Names []string
}

package policy

// StateDir returns the StateDir that LoadConfig would give. No profile sets that, so it reads none, and it does not
// check the other keys against each other. That is all that a client of a running cordon needs, in far less time.
//
// Deprecated: StateDir is exported for cordon's own use, and is not part of the stable API.
func StateDir(opts Options) (string, error) {
	c, err := newConfig(opts)
	if err != nil {
		return "", err
	}
	files, err := c.readFiles()
	if err != nil {
		return "", err
	}
	if err := c.merge(files); err != nil {
		return "", err
	}
	if err := c.expandStateDir(); err != nil {
		return "", err
	}
	return c.StateDir, nil
}

package policy

// ScratchDir returns what Policy.ScratchDir would be, for a caller that has no workspace.
//
// Deprecated: ScratchDir is exported for cordon's own use, and is not part of the stable API.
func (c *Config) ScratchDir() (string, error) {
	r := &resolver{Policy: &Policy{Config: c}}
	err := r.findOwnFiles()
	return r.ScratchDir, err
}

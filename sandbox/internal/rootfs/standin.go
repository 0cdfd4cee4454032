package rootfs

// WriteStandIn makes a file like StandInFile, in the same directory.
func (r *Root) WriteStandIn(path string) error {
	if err := r.dir.WriteFile(path[1:], []byte(StandInText), 0o600); err != nil {
		return err
	}
	// The umask does not apply to chmod(2).
	return r.dir.Chmod(path[1:], 0o444)
}

package harness

// WantRemedy checks that "cordon doctor" and "cordon run" print the same fix, and that the command does not run
// unconfined.
func (f *Fixture) WantRemedy(cordon func(args ...string) Outcome, remedy ...string) {
	f.T.Helper()
	cordon("doctor").Want(f.T, 1, append(remedy, "missing   sandbox")...)
	cordon("run", "--", "touch", f.Path("ran")).Want(f.T, 103, remedy...)
	if f.Exists("ran") {
		f.T.Error("the command ran unconfined")
	}
}

package harness

// WantRemedy checks that doctor and a launch give the same remedy, and that the command does not run in another way.
func (f *Fixture) WantRemedy(cordon func(args ...string) Outcome, remedy ...string) {
	f.T.Helper()
	cordon("doctor").Want(f.T, 1, append(remedy, "missing   sandbox")...)
	cordon("run", "--", "touch", f.Path("ran")).Want(f.T, 103, remedy...)
	if f.Exists("ran") {
		f.T.Error("the command ran unconfined")
	}
}

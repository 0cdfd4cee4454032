package main

import (
	"errors"
	"os"
	"syscall"

	"github.com/cordon/cordon/test/internal/harness"
)

// unprivilegedOneShot is oneShot for a user who is not root, in a lab of that user's.
func unprivilegedOneShot(l *lab, r *report) (err error) {
	if !l.isRoot() {
		r.note("The row unprivileged is left out, because the row oneshot is unprivileged already.")
		return nil
	}
	u, err := newLab(l.ctx, l.options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, u.remove()) }()
	u.user = &syscall.Credential{Uid: harness.UnprivilegedUID, Gid: harness.UnprivilegedUID}
	// The binary stays root's, as an installed one is.
	if err := errors.Join(copyFile(u.binary, l.binary), u.give(u.dir, u.workspace, u.path("home"))); err != nil {
		return err
	}
	// The copy's writeback would slow the audit log's fsync calls.
	syscall.Sync()
	if err := u.checkLayers(r); err != nil {
		return err
	}
	ours, ofRunc := u.running("`cordon run`, unprivileged", u.workspace), u.enter(r, runc)
	ofRunc.name += ", unprivileged"
	if err := u.race(r, bothPaces, ours, ofRunc); err != nil {
		return err
	}
	r.compare(ours, ofRunc)
	return u.checkLog(r)
}

// uid is that of the lab's commands.
func (l *lab) uid() int {
	if l.user == nil {
		return os.Geteuid()
	}
	return int(l.user.Uid)
}

func (l *lab) isRoot() bool { return l.uid() == 0 }

// give makes the lab's user the owner of files that the benchmark has made.
func (l *lab) give(paths ...string) (err error) {
	if l.user == nil {
		return nil
	}
	for _, path := range paths {
		err = errors.Join(err, os.Chown(path, int(l.user.Uid), int(l.user.Gid)))
	}
	return err
}

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

const (
	maxBuilds = 5
	// samplesPerLongRun scales -n down for work that takes seconds.
	samplesPerLongRun = 50
)

func (l *lab) longRounds(limit int) int { return max(1, min(limit, l.samples/samplesPerLongRun)) }

func goBuild(l *lab, r *report) error {
	project := l.path("project")
	if err := l.copyProject(project); err != nil {
		return err
	}
	goroot, err := l.goTool(project, "env", "GOROOT")
	if err != nil {
		return err
	}
	// Both sides write to one file system. Left to itself, the sandbox would gain from its /tmp being in memory.
	scratch := filepath.Join(project, "scratch")
	argv := []string{"env", "GOCACHE=" + filepath.Join(scratch, "cache"), "GOTMPDIR=" + scratch, "GOTOOLCHAIN=local",
		"CGO_ENABLED=0",
		filepath.Join(goroot, "bin", "go"), "build", "./vet/..."}
	cold := func(cmd *exec.Cmd) (time.Duration, error) {
		if err := errors.Join(os.RemoveAll(scratch), os.Mkdir(scratch, 0o755)); err != nil {
			return 0, err
		}
		return l.launch(cmd)
	}
	const name = "`go build` of cordon's vetter, from a cold cache"
	inside := &contender{name: name, ours: true, once: func() (time.Duration, error) {
		return cold(l.cordonRun(project, append([]string{"--ro", goroot, "--"}, argv...)...))
	}}
	outside := &contender{name: "The same build outside", once: func() (time.Duration, error) {
		return cold(l.command(project, argv...))
	}}
	if err := alternate(r, l.longRounds(maxBuilds), inside, outside); err != nil {
		return err
	}
	r.compare(inside, outside)
	return nil
}

// copyProject vendors the modules, so that neither side needs the caller's home.
func (l *lab) copyProject(project string) error {
	err := os.CopyFS(filepath.Join(project, "vet"), os.DirFS(filepath.Join(l.source, "vet")))
	for _, name := range []string{"go.mod", "go.sum"} {
		err = errors.Join(err, copyFile(filepath.Join(project, name), filepath.Join(l.source, name)))
	}
	if err != nil {
		return err
	}
	_, err = l.goTool(project, "mod", "vendor")
	return err
}

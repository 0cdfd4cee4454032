package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	treePackages, treeDirs, treeFiles = 20, 50, 100
	treeMasks                         = 15
)

func largeTree(l *lab, r *report) error {
	tree := l.path("tree")
	if err := l.plantTree(tree); err != nil {
		return err
	}
	if err := l.plantMasks(tree); err != nil {
		return err
	}
	// Flush the new tree now, because its writeback would slow the audit log's fsync calls.
	syscall.Sync()
	inTree, err := l.serve(tree)
	if err != nil {
		return err
	}
	inEmpty, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	warm := inTree.calling("A warm call in a repository of 100,000 files", "shell_exec")
	warmEmpty := inEmpty.calling("A warm call in an empty directory", "shell_exec")
	shot := l.running("`cordon run` in a repository of 100,000 files", tree)
	shotEmpty := l.running("`cordon run` in an empty directory", l.workspace)
	if err := l.race(r, bothPaces, warm, warmEmpty, shot, shotEmpty); err != nil {
		return err
	}
	r.compare(warm, warmEmpty)
	r.compare(shot, shotEmpty)
	return nil
}

// plantTree makes a repository with every file in the index, which cordon reads.
func (l *lab) plantTree(tree string) error {
	for i := range treePackages * treeDirs {
		dir := filepath.Join(tree, fmt.Sprint("package", i/treeDirs), fmt.Sprint("subdir", i%treeDirs))
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		// Hard links are much quicker to create than files, and cost the same to list.
		first := filepath.Join(dir, "file0.txt")
		err := os.WriteFile(first, nil, 0o644)
		for j := 1; j < treeFiles && err == nil; j++ {
			err = os.Link(first, filepath.Join(dir, fmt.Sprintf("file%d.txt", j)))
		}
		if err != nil {
			return err
		}
	}
	_, err := l.output(l.command(tree, "sh", "-c", "git init -q && git add -A"))
	return err
}

// plantMasks adds .env files and checks that they are masked. They stay untracked, because a tracked file is not
// masked.
func (l *lab) plantMasks(tree string) error {
	const secret, control = "hidden", "visible"
	args := []string{"--", "sh", "-c", `cat "$@"; true`, "sh", "control"}
	err := os.WriteFile(filepath.Join(tree, "control"), []byte(control), 0o644)
	for i := range treeMasks {
		name := fmt.Sprintf("package%d/.env", i)
		args = append(args, name)
		err = errors.Join(err, os.WriteFile(filepath.Join(tree, name), []byte(secret), 0o644))
	}
	if err != nil {
		return err
	}
	out, err := l.output(l.cordonRun(tree, args...))
	if err == nil && (!strings.HasPrefix(out, control) || strings.Contains(out, secret)) {
		return fmt.Errorf("%d of %d .env files are not masked: %q", strings.Count(out, secret), treeMasks, out)
	}
	return err
}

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
	treePackages, treeFolders, treeFiles = 20, 50, 100
	treeMasks                            = 15
	// sameCost is what "takes as long" allows for noise.
	sameCost = 1.1
)

func largeTree(l *lab, r *report) error {
	tree := l.path("tree")
	if err := l.plantTree(tree); err != nil {
		return err
	}
	if err := l.plantMasks(tree); err != nil {
		return err
	}
	// Writing the tree back would slow the log's flushes.
	syscall.Sync()
	inTree, err := l.serve(tree)
	if err != nil {
		return err
	}
	inEmpty, err := l.serve(l.workspace)
	if err != nil {
		return err
	}
	warm, warmEmpty := inTree.calling("warm, 100,000 files", "shell_exec"), inEmpty.calling("warm, empty", "shell_exec")
	shot, shotEmpty := l.running("one-shot, 100,000 files", tree), l.running("one-shot, empty", l.workspace)
	if err := l.race(r, bothPaces, warm, warmEmpty, shot, shotEmpty); err != nil {
		return err
	}
	r.compare(warm, warmEmpty, atMost(sameCost))
	r.compare(shot, shotEmpty, atMost(sameCost))
	return nil
}

// plantTree makes a repository with every file in the index, which cordon reads.
func (l *lab) plantTree(tree string) error {
	for i := range treePackages * treeFolders {
		dir := filepath.Join(tree, fmt.Sprint("package", i/treeFolders), fmt.Sprint("folder", i%treeFolders))
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		// Links are far quicker to make than files, and list the same.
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

// plantMasks adds the secrets, untracked since a tracked file is not masked, and checks that they are hidden.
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
	if err == nil && out != control {
		return fmt.Errorf("%d of %d .env files are not masked: %q", strings.Count(out, secret), treeMasks, out)
	}
	return err
}

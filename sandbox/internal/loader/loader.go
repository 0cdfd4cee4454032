// Package loader lets this program start in a root directory that is not the host's.
//
// pid 1 and the file tools are this program, which is usually linked against the host's C library. An image may have
// another one, or none, and nothing of an image may run in those processes. So a sandbox gets the host's dynamic
// loader, the libraries and the program in one read-only directory, and executes the loader by name.
package loader

// #cgo CFLAGS: -Wall
// #include "objects.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	// Dir is where a sandbox has the files.
	Dir = "/.cordon/lib"
	// LoaderName and ProgramName are the names in Dir of the dynamic loader and of this program.
	LoaderName, ProgramName = "ld.so", "cordon"
)

// glibc's loader loads the libraries that this file lists into every program, and no option turns that off. So the
// sandbox's copy of the loader gets another path of the same length, at which no command can create a file.
const preloadList, noPreloadList = "/etc/ld.so.preload\x00", "/.cordon/lib/empty\x00"

// Files are what this program needs besides itself. A static program needs none.
type Files struct {
	// Loader is the content of the file LoaderName.
	Loader []byte
	// Libraries maps names in Dir to the host's files, whose paths go through no symlink.
	Libraries map[string]string
}

// Find returns the files that this process was loaded from, as the host has them now.
func Find() (Files, error) {
	found, err := listObjects()
	if err != nil || found.loader == nil {
		return Files{}, err
	}
	original, err := os.ReadFile(C.GoString(found.loader))
	if err != nil {
		return Files{}, fmt.Errorf("reading the dynamic loader: %w", err)
	}
	if isGlibc() && !bytes.Contains(original, []byte(preloadList)) {
		return Files{}, errors.New("the host's dynamic loader cannot be kept from reading an image's ld.so.preload")
	}
	files := Files{
		Loader:    bytes.ReplaceAll(original, []byte(preloadList), []byte(noPreloadList)),
		Libraries: map[string]string{},
	}
	for _, library := range found.libraries[:found.count] {
		path := C.GoString(library)
		files.Libraries[filepath.Base(path)], err = filepath.EvalSymlinks(path)
		if err != nil {
			return Files{}, fmt.Errorf("finding a library of this program: %w", err)
		}
	}
	return files, nil
}

// Command returns the argument vector that starts this program in the sandbox. The caller appends its own arguments.
func Command() ([]string, error) {
	const loader, program = Dir + "/" + LoaderName, Dir + "/" + ProgramName
	found, err := listObjects()
	switch {
	case err != nil:
		return nil, err
	case found.loader == nil:
		return []string{program}, nil
	case isGlibc():
		// The image has its own ld.so.cache, and the program's DT_RPATH would be searched before Dir.
		return []string{loader, "--inhibit-cache", "--inhibit-rpath", "", "--library-path", Dir, program}, nil
	}
	return []string{loader, "--library-path", Dir, program}, nil
}

func listObjects() (*C.struct_cordon_objects, error) {
	var found C.struct_cordon_objects
	if C.cordon_list_objects(&found) != 0 {
		return nil, errors.New("this program has too many shared libraries")
	}
	return &found, nil
}

func isGlibc() bool { return C.cordon_is_glibc() != 0 }

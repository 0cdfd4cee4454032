package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"
)

// leafSuffix marks the group that this process moves into. On v2 a group that
// holds a process cannot pass controllers on, so we must step out of our own.
const leafSuffix = ".self"

// adopted is the group that this process has stepped out of. There is one
// process, so all its trees share it.
var adopted struct {
	sync.Mutex
	leaf  string
	trees int
}

// findParent returns a v2 directory whose children get the memory and pids
// controllers, and a function that undoes whatever it took to get one.
func findParent(opts Options) (dir string, release func() error, err error) {
	nothing := func() error { return nil }
	if opts.Parent != "" {
		dir = filepath.Join(mountPoint, filepath.Join("/", strings.TrimPrefix(opts.Parent, mountPoint)))
		if err := checkDelegated(dir); err != nil {
			return "", nil, fmt.Errorf("limits.cgroup_parent: %w; it must be a group with no process of its own, "+
				"and this user must own it and the group that holds both it and cordon", err)
		}
		return dir, nothing, nil
	}

	adopted.Lock()
	defer adopted.Unlock()
	if adopted.trees == 0 {
		own, err := ownDir()
		if err != nil {
			return "", nil, err
		}
		// The true root has no type, and is exempt from the rule about processes.
		if !exists(own, "cgroup.type") && checkDelegated(own) == nil {
			return own, nothing, nil
		}
		if err := adoptOwnOrScope(own, opts); err != nil {
			return "", nil, err
		}
	} else if err := opts.Note([]string{adopted.leaf}); err != nil {
		return "", nil, err
	}
	adopted.trees++
	return filepath.Dir(adopted.leaf), releaseAdopted, nil
}

func ownDir() (string, error) {
	own, err := cgroup2.NestedGroupPath("")
	return filepath.Join(mountPoint, own), err
}

func checkDelegated(dir string) error {
	if _, err := enableControllers(dir); err != nil {
		return err
	}
	// To move a process takes the right to write in the nearest group above both ends.
	own, err := ownDir()
	if err != nil {
		return err
	}
	above := dir
	for own != above && !strings.HasPrefix(own, above+"/") {
		above = filepath.Dir(above)
	}
	return writable(above)
}

func writable(dir string) error {
	if err := unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK); err != nil {
		return fmt.Errorf("%s is not delegated to this user (%w)", dir, err)
	}
	return nil
}

func adoptOwnOrScope(own string, opts Options) error {
	ownErr := adopt(own, opts)
	if ownErr == nil {
		return nil
	}
	scope, err := enterScope(opts.Name, own)
	if err == nil {
		if err = adopt(scope, opts); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%w, and systemd gave no scope (%w); run cordon in a unit with Delegate=yes, "+
		"or start your user manager (`sudo loginctl enable-linger $USER`, with dbus-user-session installed), "+
		"or set limits.cgroup_parent to a delegated group", ownErr, err)
}

// adopt steps from dir into a leaf beneath it. It needs the adopted lock.
func adopt(dir string, opts Options) error {
	if err := writable(dir); err != nil {
		return err
	}
	self := strconv.Itoa(os.Getpid())
	members, err := readWords(filepath.Join(dir, "cgroup.procs"))
	if err != nil {
		return err
	}
	if !slices.Equal(members, []string{self}) {
		return fmt.Errorf("cordon shares %s with other processes", dir)
	}

	adopted.leaf = filepath.Join(dir, opts.Name+leafSuffix)
	if err := opts.Note([]string{adopted.leaf}); err != nil {
		return err
	}
	if err := os.Mkdir(adopted.leaf, 0o755); err != nil {
		return err
	}
	if err = write(adopted.leaf, "cgroup.procs", self); err == nil {
		_, err = enableControllers(dir)
	}
	if err != nil {
		return errors.Join(err, stepBack())
	}
	return nil
}

func releaseAdopted() error {
	adopted.Lock()
	defer adopted.Unlock()
	if adopted.trees--; adopted.trees > 0 {
		return nil
	}
	return stepBack()
}

// stepBack returns everything in the leaf to the group above. It needs the adopted lock.
func stepBack() error {
	dir := filepath.Dir(adopted.leaf)
	reopen(dir)
	members, err := readWords(filepath.Join(adopted.leaf, "cgroup.procs"))
	for _, pid := range members {
		if moveErr := write(dir, "cgroup.procs", pid); !errors.Is(moveErr, unix.ESRCH) {
			err = errors.Join(err, moveErr)
		}
	}
	return errors.Join(err, removeAll(adopted.leaf))
}

// reopen lets a group that was stepped out of hold processes again, unless
// somebody else has come to rely on its controllers.
func reopen(dir string) {
	for _, child := range subgroups(dir) {
		if !strings.HasSuffix(child, leafSuffix) {
			return
		}
	}
	enabled, _ := readWords(filepath.Join(dir, "cgroup.subtree_control")) // systemd may have removed it
	if len(enabled) > 0 {
		_ = write(dir, "cgroup.subtree_control", "-"+strings.Join(enabled, " -"))
	}
}

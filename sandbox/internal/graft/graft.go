// Package graft mounts a folder into a sandbox that is already running.
//
// A short-lived helper process does the work, since the sandbox's init has no
// right to mount and its owner cannot change namespaces.
package graft

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/sandbox/internal/safefile"
)

const (
	// Argument is the command-line argument that selects Main.
	Argument = "cordon-graft"

	userNamespaceFD, mountNamespaceFD = 3, 4
)

// A Tree is a folder, with the mounts that go inside it.
type Tree struct {
	// Mounts starts with the folder. Each of the rest comes after those that contain it.
	Mounts []Mount
	// Tmpfs is the sandbox's own filesystem in which the mount point must be made, if any.
	Tmpfs string
	Owner safefile.Owner
}

// A Mount binds Source, which must still be the file Dev and Ino, at Path.
type Mount struct {
	Source, Path string
	Dev, Ino     uint64
	Attributes   uint64
	// UIDs and GIDs make it an id-mapped mount.
	UIDs, GIDs []syscall.SysProcIDMap
	// Copy, counting from 1, names one of Attach's copies to mount in place of Source.
	Copy int
}

// Attach puts the tree into the mount namespace of the process pid, all at once.
func Attach(pid int, tree Tree, copies []*os.File) error {
	mounts, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	if err != nil {
		return err
	}
	defer mounts.Close()
	// Not the init's own user namespace, which may be nested in this one.
	fd, err := unix.IoctlRetInt(int(mounts.Fd()), unix.NS_GET_USERNS)
	if err != nil {
		return os.NewSyscallError("ioctl(NS_GET_USERNS)", err)
	}
	users := os.NewFile(uintptr(fd), "userns")
	defer users.Close()
	input, err := json.Marshal(tree)
	if err != nil {
		return err
	}

	mode := "user"
	if os.Geteuid() == 0 {
		mode = "root" // only the host's root may make id-mapped mounts
	}
	helper := exec.Command("/proc/self/exe", Argument)
	helper.Env, helper.Stdin, helper.ExtraFiles = []string{"_CORDON_GRAFT=" + mode}, bytes.NewReader(input), append([]*os.File{users, mounts}, copies...)
	if complaint, err := helper.CombinedOutput(); err != nil {
		if text := strings.TrimSpace(string(complaint)); text != "" {
			return errors.New(text)
		}
		return err
	}
	return nil
}

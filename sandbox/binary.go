package sandbox

import (
	"fmt"
	"os"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/exeseal"

	"github.com/cordon/cordon/sandbox/internal/stdio"
)

// pid 1 is this program, and must run a version of it that no command can overwrite. As root, libcontainer
// provides one through a read-only overlay. Otherwise it copies the program into a sealed memfd at every start,
// and each pid 1 would keep its own copy of tens of megabytes. So a Host keeps the first copy for the later ones.

// binaryForInit returns the copy of this program that pid 1 is to execute, for the caller to close. It returns
// nil if libcontainer's own copy will do. tmpDir is used on a kernel that forbids executable memfds.
func (h *Host) binaryForInit(tmpDir string) (*os.File, error) {
	if kept := h.sealed.Load(); kept != nil {
		return stdio.Duplicate(kept)
	}
	if !isRoot() {
		return nil, nil
	}
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, err
	}
	defer self.Close()
	info, err := self.Stat()
	if err != nil {
		return nil, err
	}
	// The overlay keeps the file's mode, and root's sandbox has another uid. After a build under a strict umask,
	// that uid may not execute the file.
	const othersMayRun = 0o005
	if info.Mode()&othersMayRun == othersMayRun {
		return nil, nil
	}
	return exeseal.CloneBinary(self, info.Size(), "cordon", tmpDir)
}

// keepSealedCopy keeps the program that a pid 1 runs, if that is a sealed memfd and none is kept yet.
// A failure costs only memory, and the next start tries again.
func (h *Host) keepSealedCopy(process *libcontainer.Process) {
	if h.sealed.Load() != nil {
		return
	}
	pid, err := process.Pid()
	var exe *os.File
	if err == nil {
		exe, err = os.Open(fmt.Sprintf("/proc/%d/exe", pid))
	}
	if err != nil {
		h.logger.Debug("could not open the program of a sandbox's pid 1", "error", err)
		return
	}
	if !exeseal.IsCloned(exe) || !h.sealed.CompareAndSwap(nil, exe) {
		exe.Close()
	}
}

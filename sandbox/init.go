package sandbox

import (
	"os"
	"runtime"
	"sync/atomic"

	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // enters the namespaces before Go starts

	"github.com/cordon/cordon/sandbox/internal/fileop"
	"github.com/cordon/cordon/sandbox/internal/graft"
	"github.com/cordon/cordon/sandbox/internal/pid1"
)

var initCalled atomic.Bool

// libcontainer joins a sandbox's mounts on a thread that it then lets die, which the first thread
// cannot do: it would keep that sandbox's mounts for good. This keeps the first thread for main.
func init() { runtime.LockOSThread() }

// Init must be the first call in main, and in TestMain. A sandbox is built by
// running this program again; in those runs Init takes over and does not return.
func Init() {
	initCalled.Store(true)
	if len(os.Args) != 2 {
		return
	}
	switch {
	case os.Args[1] == "init" && os.Getenv("_LIBCONTAINER_INITPIPE") != "":
		// libcontainer would otherwise wait for ever for an owner that was killed.
		pid1.ExitWithOwner()
		libcontainer.Init()
	case os.Args[1] == pid1.Argument:
		pid1.Main()
	case os.Args[1] == graft.Argument:
		graft.Main()
	case os.Args[1] == fileop.Argument:
		fileop.Main()
	}
}

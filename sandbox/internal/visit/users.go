package visit

// #include <stdlib.h>
// #include "visit.h"
import "C"

import (
	"fmt"
	"syscall"
	"unsafe"
)

// UserNamespace returns the descriptor of a new one with these mappings, for an id-mapped mount.
// Only a new process can make it, and this one runs no program, which would take milliseconds.
func UserNamespace(uids, gids []syscall.SysProcIDMap) (int, error) {
	var maps [2]*C.char
	for i, mapping := range [][]syscall.SysProcIDMap{uids, gids} {
		var text string
		for _, m := range mapping {
			text += fmt.Sprintln(m.ContainerID, m.HostID, m.Size)
		}
		maps[i] = C.CString(text)
		defer C.free(unsafe.Pointer(maps[i]))
	}
	fd := C.cordon_user_namespace(maps[0], maps[1])
	if fd < 0 {
		return -1, fmt.Errorf("making a user namespace for an id-mapped mount: %w", syscall.Errno(-fd))
	}
	return int(fd), nil
}

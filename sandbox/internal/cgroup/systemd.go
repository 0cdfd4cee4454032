package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// systemdTimeout bounds the whole exchange with systemd, from connecting to the end of its job.
const systemdTimeout = 20 * time.Second

// enterScope has systemd move this process from the directory own into a new,
// delegated scope, and returns the scope's directory. systemd removes the scope
// when its last process ends.
func enterScope(name, own string) (string, error) {
	running, err := exists("/run/systemd", "system")
	if err != nil {
		return "", err
	}
	if !running {
		return "", errors.New("it is not running")
	}
	inherited, err := inheritedProperties(own)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	manager, err := connect(ctx)
	if err != nil {
		return "", err
	}
	defer manager.Close()

	unit := name + ".scope"
	properties := []systemd.Property{
		systemd.PropDescription("cordon sandboxes"),
		systemd.PropPids(uint32(os.Getpid())),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	if slice := enclosingSlice(own, os.Geteuid()); slice != "" {
		properties = append(properties, systemd.PropSlice(slice))
	}
	properties = append(properties, inherited...)
	done := make(chan string, 1)
	if _, err := manager.StartTransientUnitContext(ctx, unit, "fail", properties, done); err != nil {
		return "", err
	}
	select {
	case result := <-done:
		if result != "done" {
			return "", fmt.Errorf("starting %s: %s", unit, result)
		}
	case <-ctx.Done():
		return "", fmt.Errorf("starting %s: %w", unit, ctx.Err())
	}
	scope, err := ownDir()
	if err == nil && filepath.Base(scope) != unit {
		err = fmt.Errorf("%s started without this process", unit)
	}
	return scope, err
}

// connect connects to the system's manager as root, and otherwise to the user's.
// The connection is closed when ctx ends, which also ends a call that is waiting for its answer.
func connect(ctx context.Context) (*systemd.Conn, error) {
	uid := strconv.Itoa(os.Geteuid())
	if uid == "0" {
		return systemd.NewWithContext(ctx)
	}
	// The library's own function for the user's bus may launch a new bus, with no systemd on it.
	return connectAt(ctx, filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/user/"+uid), "bus"))
}

func connectAt(ctx context.Context, socket string) (*systemd.Conn, error) {
	return systemd.NewConnection(func() (*dbus.Conn, error) {
		return dbus.Connect("unix:path="+dbus.EscapeBusAddressValue(socket),
			dbus.WithContext(ctx), dbus.WithAuth(dbus.AuthExternal(strconv.Itoa(os.Geteuid()))))
	})
}

// enclosingSlice names the innermost slice around own that the manager of uid
// controls. A scope placed there stays under the limits that the host set on it.
func enclosingSlice(own string, uid int) string {
	if uid != 0 {
		_, own, _ = strings.Cut(own, fmt.Sprintf("/user@%d.service", uid))
	}
	var slice string
	for name := range strings.SplitSeq(strings.TrimPrefix(own, mountPoint), "/") {
		if strings.HasSuffix(name, ".slice") {
			slice = name
		} else if name != "" {
			break
		}
	}
	return slice
}

// inheritedProperties gives the scope the limits of the unit that this process leaves.
// Otherwise a script in a CI runner's service could escape those limits by running cordon.
func inheritedProperties(own string) ([]systemd.Property, error) {
	var properties []systemd.Property
	for _, limit := range []struct{ file, property string }{
		{"memory.max", "MemoryMax"}, {"pids.max", "TasksMax"}, {"cpu.max", "CPUQuotaPerSecUSec"},
	} {
		lowest, err := lowestLimit(own, limit.file)
		if err != nil {
			return nil, err
		}
		if lowest != noLimit {
			properties = append(properties, systemd.Property{Name: limit.property, Value: dbus.MakeVariant(lowest)})
		}
	}
	// With BindsTo, stopping the service still stops cordon. A manager can bind only to its own units:
	// root talks to the system's manager, and any other user to the one under user@UID.service.
	unit := filepath.Base(own)
	sameManager := (os.Geteuid() == 0) != strings.Contains(own, "/user@")
	if strings.HasSuffix(unit, ".service") && sameManager {
		properties = append(properties, systemd.PropBindsTo(unit))
	}
	return properties, nil
}

const noLimit = math.MaxUint64

// lowestLimit returns the lowest limit that file sets in dir and its ancestors, up to the enclosing slice.
func lowestLimit(dir, file string) (uint64, error) {
	lowest := uint64(noLimit)
	for ; strings.HasPrefix(dir, mountPoint+"/") && !strings.HasSuffix(dir, ".slice"); dir = filepath.Dir(dir) {
		limit, err := readLimit(filepath.Join(dir, file))
		if err != nil {
			return 0, err
		}
		lowest = min(lowest, limit)
	}
	return lowest, nil
}

// readLimit reads memory.max, pids.max or cpu.max. It converts a CPU quota to microseconds per second.
func readLimit(path string) (uint64, error) {
	words, err := readWords(path)
	if errors.Is(err, fs.ErrNotExist) {
		return noLimit, nil // the controller is not enabled there
	}
	if err != nil {
		return 0, err
	}
	if len(words) > 0 && words[0] == "max" {
		return noLimit, nil
	}
	// Sscan fails on a file that has no period. The count of numbers read tells the cases apart.
	var limit, period uint64
	n, _ := fmt.Sscan(strings.Join(words, " "), &limit, &period)
	switch {
	case n == 0:
		return 0, fmt.Errorf("%s holds no limit", path)
	case n == 2 && period > 0:
		return limit * 1_000_000 / period, nil
	}
	return limit, nil
}

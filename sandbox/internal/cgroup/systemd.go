package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// systemdTimeout bounds the wait for a manager that is there but does not answer.
const systemdTimeout = 20 * time.Second

// enterScope has systemd move this process from the directory own into a new,
// delegated scope, and returns the scope's directory. systemd removes the scope
// when its last process ends.
func enterScope(name, own string) (string, error) {
	if !exists("/run/systemd", "system") {
		return "", errors.New("it is not running")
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
	properties = append(properties, inherited(own)...)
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

func connect(ctx context.Context) (*systemd.Conn, error) {
	uid := strconv.Itoa(os.Geteuid())
	if uid == "0" {
		return systemd.NewWithContext(ctx)
	}
	// The library's own way to the user's bus may start a new bus, with no systemd on it.
	socket := filepath.Join(cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), "/run/user/"+uid), "bus")
	return systemd.NewConnection(func() (*dbus.Conn, error) {
		return dbus.Connect("unix:path="+dbus.EscapeBusAddressValue(socket),
			dbus.WithContext(ctx), dbus.WithAuth(dbus.AuthExternal(uid)))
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

// inherited gives the scope the limits of the unit that this process leaves. A
// script in a CI runner's service must not escape them by running cordon.
func inherited(own string) []systemd.Property {
	var properties []systemd.Property
	for _, limit := range []struct{ file, property string }{
		{"memory.max", "MemoryMax"}, {"pids.max", "TasksMax"}, {"cpu.max", "CPUQuotaPerSecUSec"},
	} {
		lowest := uint64(math.MaxUint64)
		for dir := own; strings.HasPrefix(dir, mountPoint+"/") && !strings.HasSuffix(dir, ".slice"); dir = filepath.Dir(dir) {
			lowest = min(lowest, readLimit(filepath.Join(dir, limit.file)))
		}
		if lowest != math.MaxUint64 {
			properties = append(properties, systemd.Property{Name: limit.property, Value: dbus.MakeVariant(lowest)})
		}
	}
	// Stopping that service then still stops cordon. A user's manager does not know the system's units.
	if unit := filepath.Base(own); strings.HasSuffix(unit, ".service") && (os.Geteuid() == 0) != strings.Contains(own, "/user@") {
		properties = append(properties, systemd.PropBindsTo(unit))
	}
	return properties
}

// readLimit returns the greatest number for "max". A quota with its period becomes microseconds a second.
func readLimit(path string) uint64 {
	words, _ := readWords(path) // without the controller there is no limit
	var limit, period uint64
	switch n, _ := fmt.Sscan(strings.Join(words, " "), &limit, &period); {
	case n == 0:
		return math.MaxUint64
	case n == 2 && period > 0:
		return limit * 1_000_000 / period
	}
	return limit
}

//go:build vm

package vm

import (
	"os"
	"strconv"
	"strings"

	"github.com/cordon/cordon/test/internal/harness"
)

// cgroupOf returns the v2 directory of the stubborn child.
func cgroupOf(f *harness.Fixture) string {
	f.T.Helper()
	p, _ := f.FindProcess("stubborn")
	data, err := os.ReadFile("/proc/" + strconv.Itoa(p.PID) + "/cgroup")
	harness.Check(f.T, err)
	return "/sys/fs/cgroup" + strings.TrimSpace(strings.TrimPrefix(string(data), "0::"))
}

package sandbox

import (
	"strings"
	"testing"
)

// The causes that the test hosts can produce are also tested on the binary. Ubuntu's kernel is not among them.
func TestRemedy(t *testing.T) {
	healthy := hostFacts{release: "6.8.0-45-generic", mountInfo: "1 0 0:1 / /proc rw - proc proc rw\n2 1 0:2 / /proc/sys/fs/binfmt_misc rw - autofs x rw"}
	ubuntu, profiled, asRoot, old := healthy, healthy, healthy, healthy
	ubuntu.appArmorRestricts, ubuntu.appArmorLabel = "1", "unconfined"
	profiled.appArmorRestricts, profiled.appArmorLabel = "1", "cordon (unconfined)"
	asRoot.appArmorRestricts, asRoot.root = "1", true
	old.release = "5.10.0-28-amd64"
	const refused = "failed to unshare remaining namespaces: Operation not permitted"

	for _, test := range []struct {
		facts         hostFacts
		failure, want string
	}{
		{ubuntu, refused, "cordon doctor --apparmor-profile"},
		{ubuntu, "error preparing rootfs: mount /: permission denied", "cordon doctor --apparmor-profile"},
		{ubuntu, "write /state: no space left on device", ""},
		{profiled, refused, ""},
		{asRoot, refused, ""},
		{old, "function not implemented", "Linux 5.12"},
		{hostFacts{release: "6.1.0"}, "readlink /proc/self/exe: no such file", "/proc is not mounted"},
		{healthy, `error mounting "proc" to rootfs: operation not permitted`, ""},
	} {
		got := test.facts.remedy(test.failure)
		if !strings.Contains(got, test.want) || test.want == "" && got != "" {
			t.Errorf("%+v with %q: got %q", test.facts, test.failure, got)
		}
		if strings.Contains(got, "apparmor_restrict") {
			t.Errorf("the remedy would switch AppArmor's restriction off for the whole system: %q", got)
		}
	}
}

package doctor

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox"
)

// confinedOutput has the lines that matter from a probe in a sandbox that root started.
const confinedOutput = `status CapPrm:	0000000000000000
status CapBnd:	0000000000000000
status NoNewPrivs:	1
status Seccomp:	2
cgroup 0::/job-1
mountinfo 501 400 0:61 / / ro,nosuid,nodev,relatime - tmpfs tmpfs rw,mode=755
mountinfo 502 501 8:1 /usr /usr ro,nosuid,nodev,relatime - ext4 /dev/sda1 rw
mountinfo 503 501 8:1 /src/app /src/app rw,nosuid,nodev,relatime,idmapped - ext4 /dev/sda1 rw
`

func healthyProbe() Probe {
	return Probe{
		Ran: true, Workspace: "/src/app", Output: confinedOutput, IsRoot: true,
		Isolation:  sandbox.Isolation{Namespaces: []string{"user", "mount"}, Cgroup: "v2", LandlockABI: 6},
		CanEnforce: func(sandbox.Limits) error { return nil },
	}
}

func namesWith(state string, layers []Layer) []string {
	var names []string
	for _, layer := range layers {
		if layer.State == state {
			names = append(names, layer.Name)
		}
	}
	return names
}

// Scripts read these names and states from `cordon doctor --json`.
func TestHealthyHostHasEveryLayer(t *testing.T) {
	want := []string{
		"sandbox", "namespaces", "read-only root", "no capabilities", "no_new_privs", "seccomp", "landlock",
		"id-mapped mounts", "memory and pids", "cpu limit",
	}
	probe := healthyProbe()
	if layers := Layers(probe); !slices.Equal(namesWith("working", layers), want) || len(layers) != len(want) {
		t.Errorf("as root: %+v", layers)
	}
	probe.IsRoot = false
	want = slices.DeleteFunc(want, func(name string) bool { return name == "id-mapped mounts" })
	if layers := Layers(probe); !slices.Equal(namesWith("working", layers), want) || len(layers) != len(want) {
		t.Errorf("as an unprivileged user: %+v", layers)
	}
}

func TestEachFaultMarksOnlyItsOwnLayers(t *testing.T) {
	// edit takes pairs of old and new text.
	edit := func(pairs ...string) func(*Probe) {
		return func(p *Probe) { p.Output = strings.NewReplacer(pairs...).Replace(p.Output) }
	}
	cgroupLayers := []string{"memory and pids", "cpu limit"}
	for name, row := range map[string]struct {
		fault   func(*Probe)
		missing []string
	}{
		"writable root":  {edit("/ / ro,", "/ / rw,"), []string{"read-only root"}},
		"permitted set":  {edit("CapPrm:\t00000000000", "CapPrm:\t00000000001"), []string{"no capabilities"}},
		"bounding set":   {edit("CapBnd:\t00000000000", "CapBnd:\t00000000001"), []string{"no capabilities"}},
		"new privileges": {edit("NoNewPrivs:\t1", "NoNewPrivs:\t0"), []string{"no_new_privs"}},
		"no filter":      {edit("Seccomp:\t2", "Seccomp:\t0"), []string{"seccomp"}},
		"no id mapping":  {edit(",idmapped", ""), []string{"id-mapped mounts"}},
		"no Landlock":    {func(p *Probe) { p.Isolation.LandlockABI = 0 }, []string{"landlock"}},
		"wrong cgroup":   {edit("::/job-1", "::/"), cgroupLayers},
		"writable mount over the root": {
			func(p *Probe) { p.Output += "mountinfo 504 501 0:62 / / rw - tmpfs tmpfs rw\n" },
			[]string{"read-only root"},
		},
		"workspace named like a cgroup": {edit("::/job-1", "::/", "/src/app", "/src/job-1"), cgroupLayers},
	} {
		probe := healthyProbe()
		row.fault(&probe)
		if got := namesWith("missing", Layers(probe)); !slices.Equal(got, row.missing) {
			t.Errorf("%s: %q are missing, want %q", name, got, row.missing)
		}
	}
}

func TestWithoutASandboxNothingIsCalledWorking(t *testing.T) {
	layers := Layers(Probe{
		Failure: "user namespaces are disabled", IsRoot: true,
		CanEnforce: func(limits sandbox.Limits) error {
			if limits.CPUs > 0 {
				return errors.New("cpu is not delegated")
			}
			return nil
		},
	})
	unknown := []string{
		"namespaces", "read-only root", "no capabilities", "no_new_privs", "seccomp", "landlock", "memory and pids",
	}
	if !slices.Equal(namesWith("unknown", layers), unknown) || len(layers) != len(unknown)+2 ||
		layers[0] != (Layer{"sandbox", Missing, "user namespaces are disabled"}) ||
		layers[len(layers)-1] != (Layer{"cpu limit", Missing, "cpu is not delegated"}) {
		t.Errorf("%+v", layers)
	}
}

// The other tests use a recorded output. This one runs the script, with an empty PATH, against the real kernel.
func TestProbeReadsTheKernel(t *testing.T) {
	cmd := exec.Command("setpriv", "--no-new-privs", "/bin/bash", "-c", "PATH=; "+ProbeScript)
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	probe := healthyProbe()
	probe.Output = string(out)
	if layers := Layers(probe); !slices.Contains(namesWith(Working, layers), "no_new_privs") {
		t.Errorf("%+v from\n%s", layers, out)
	}
	if !probe.shows("mountinfo", " /proc ") || !probe.shows("cgroup", ":/") || !probe.shows("status", "CapBnd:\t") {
		t.Errorf("a file is missing from\n%s", out)
	}
}

func TestOldLandlockSaysWhatItLacks(t *testing.T) {
	for abi, want := range map[int][2]bool{5: {true, true}, 6: {false, true}, 8: {false, true}, 9: {false, false}} {
		text := describeLandlock(abi)
		if got := [2]bool{strings.Contains(text, "signal"), strings.Contains(text, "socket")}; got != want {
			t.Errorf("ABI %d: %q", abi, text)
		}
	}
}

package test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
)

func TestDoctorReportsEachLayer(t *testing.T) {
	forEachCaller(t, func(t *testing.T, f *fixture) {
		// From the home, which run would refuse as a workspace.
		cmd := f.command("doctor", "--json")
		cmd.Dir = f.home
		diagnosis := decode[supervisor.Diagnosis](t, f.finish(cmd).want(t, 0).stdout)
		states := map[string]string{}
		for _, layer := range diagnosis.Layers {
			states[layer.Name] = layer.State
		}
		for name, works := range map[string]bool{
			"sandbox": true, "namespaces": true, "read-only root": true, "no capabilities": true, "no_new_privs": true, "seccomp": true,
			"landlock": f.isolation().LandlockABI > 0, "memory and pids": f.hasCgroups(),
		} {
			if want := map[bool]string{true: "working", false: "missing"}[works]; states[name] != want {
				t.Errorf("%s is %q, want %q", name, states[name], want)
			}
		}
		if !f.hasCgroups() {
			f.cordon("doctor", "--profile", "strict").want(t, 1, "missing   memory and pids", "run cordon", "Commands cannot run")
		}
	})
}

// wantRemedy checks that doctor and a launch give the same remedy, and that the command does not run in another way.
func (f *fixture) wantRemedy(cordon func(args ...string) outcome, remedy ...string) {
	f.t.Helper()
	cordon("doctor").want(f.t, 1, append(remedy, "missing   sandbox")...)
	cordon("run", "--", "touch", f.path("ran")).want(f.t, 103, remedy...)
	if f.exists("ran") {
		f.t.Error("the command ran unconfined")
	}
}

func (f *fixture) cordonAfter(setup string) func(...string) outcome {
	return func(args ...string) outcome { return f.inMountNamespace(setup, append([]string{"cordon"}, args...)...) }
}

func TestDoctorWhereProcIsHidden(t *testing.T) {
	need(t, os.Geteuid() == 0, "root")
	forEachCaller(t, func(_ *testing.T, f *fixture) {
		f.wantRemedy(f.cordonAfter("mount --bind /dev/null /proc/uptime"), "a mount hides /proc/uptime", "systempaths=unconfined")
	})
}

func TestDoctorWithoutIDMappedMounts(t *testing.T) {
	t.Parallel()
	f := rootFixture(t)
	cordon := f.cordonAfter("mount -t ramfs -o mode=755 none " + f.workspace + "; echo public > " + f.workspace + "/file")
	f.wantRemedy(cordon, "the filesystem of "+f.workspace, "id-mapped mounts", "as the folder's owner")
	// Reading needs no mapping.
	cordon("run", "--profile", "readonly", "--", "cat", "file").want(t, 0, "public")
	cordon("doctor", "--profile", "readonly").want(t, 0, "missing   id-mapped mounts")
}

func TestDoctorUnderASeccompFilter(t *testing.T) {
	t.Parallel()
	f := newFixture(t, ordinaryUser())
	// Cordon's own sandbox stands in for a container that refuses new namespaces.
	f.wantRemedy(func(args ...string) outcome {
		return f.cordon(append([]string{"run", "--ro", binDir, "--", "cordon"}, args...)...)
	}, "seccomp=unconfined")
}

func TestDoctorPrintsAnAppArmorProfileForThisBinary(t *testing.T) {
	t.Parallel()
	newFixture(t, self()).cordon("doctor", "--apparmor-profile").want(t, 0, `profile cordon "`+filepath.Join(binDir, "cordon")+`"`, "  userns,\n")
}

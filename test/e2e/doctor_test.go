package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cordon/cordon/sandbox/supervisor"
	"github.com/cordon/cordon/test/internal/harness"
)

func TestDoctorReportsEachLayer(t *testing.T) {
	harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
		// Doctor must work in the home directory, which "cordon run" refuses as a workspace.
		cmd := f.Command("doctor", "--json")
		cmd.Dir = f.Home
		diagnosis := harness.Decode[supervisor.Diagnosis](t, f.Finish(cmd).Want(t, 0).Stdout)
		states := map[string]string{}
		for _, layer := range diagnosis.Layers {
			states[layer.Name] = layer.State
		}
		for name, works := range map[string]bool{
			"sandbox": true, "namespaces": true, "read-only root": true, "no capabilities": true, "no_new_privs": true,
			"seccomp":  true,
			"landlock": f.Isolation().LandlockABI > 0, "memory and pids": f.HasCgroups(),
		} {
			if want := map[bool]string{true: "working", false: "missing"}[works]; states[name] != want {
				t.Errorf("%s is %q, want %q", name, states[name], want)
			}
		}
		if !f.HasCgroups() {
			f.Cordon("doctor", "--profile", "strict").
				Want(t, 1, "missing   memory and pids", "run cordon", "Commands cannot run")
		}
	})
}

func cordonAfter(f *harness.Fixture, setup string) func(...string) harness.Outcome {
	return func(args ...string) harness.Outcome {
		return f.InMountNamespace(setup, append([]string{"cordon"}, args...)...)
	}
}

func TestDoctorWhereProcIsHidden(t *testing.T) {
	harness.Need(t, os.Geteuid() == 0, "root")
	harness.ForEachCaller(t, func(_ *testing.T, f *harness.Fixture) {
		f.WantRemedy(cordonAfter(f, "mount --bind /dev/null /proc/uptime"), "a mount hides /proc/uptime",
			"systempaths=unconfined")
	})
}

func TestDoctorWithoutIDMappedMounts(t *testing.T) {
	t.Parallel()
	f := harness.RootFixture(t)
	cordon := cordonAfter(f, "mount -t ramfs -o mode=755 none "+f.Workspace+"; echo public > "+f.Workspace+"/file")
	f.WantRemedy(cordon, "the filesystem of "+f.Workspace, "id-mapped mounts", "as the directory's owner")
	// A read-only workspace needs no id-mapped mount.
	cordon("run", "--profile", "readonly", "--", "cat", "file").Want(t, 0, "public")
	cordon("doctor", "--profile", "readonly").Want(t, 0, "missing   id-mapped mounts")
}

func TestDoctorUnderASeccompFilter(t *testing.T) {
	t.Parallel()
	f := harness.NewFixture(t, harness.UnprivilegedUser())
	f.WantRemedy(func(args ...string) harness.Outcome {
		return f.Finish(f.Unconfined(harness.BinDir+"/probe",
			append([]string{"contained", harness.BinDir + "/cordon"}, args...)...))
	}, "seccomp=unconfined")
}

func TestDoctorPrintsAnAppArmorProfileForThisBinary(t *testing.T) {
	t.Parallel()
	harness.NewFixture(t, harness.Self()).Cordon("doctor", "--apparmor-profile").
		Want(t, 0, `profile cordon "`+filepath.Join(harness.BinDir, "cordon")+`"`, "  userns,\n")
}

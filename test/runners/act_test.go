//go:build runners

package runners

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// recipe returns the manual's workflow, for the cordon that was built.
func recipe(t *testing.T) string {
	manual, err := os.ReadFile(harness.RepoPath(t, "docs/ci.md"))
	harness.Check(t, err)
	found := regexp.MustCompile("(?s)```yml\n(on:.*?)```").FindSubmatch(manual)
	if found == nil {
		t.Fatal("docs/ci.md has no workflow")
	}
	return strings.ReplaceAll(string(found[1]), "/usr/bin/cordon", harness.BinDir+"/cordon")
}

// withSteps returns the manual's workflow with other steps after the checkout.
func withSteps(t *testing.T, steps string) string {
	head, _, _ := strings.Cut(recipe(t), "      - run:")
	return head + steps
}

// withAct runs test for each caller, with act installed in the fixture, in a network namespace that has only loopback.
func withAct(t *testing.T, test func(t *testing.T, f *harness.Fixture)) {
	harness.InNetworkNamespace(t, func(t *testing.T) {
		path, err := exec.LookPath("act")
		harness.Need(t, err == nil, "act")
		program, err := os.ReadFile(path)
		harness.Check(t, err)
		harness.ForEachCaller(t, func(t *testing.T, f *harness.Fixture) {
			// The unprivileged user may not be able to reach the installed one.
			f.WriteProgram("bin/act", string(program))
			if f.Delegated != "" || !f.HasCgroups() {
				f.Env = append(f.Env, "CORDON_LIMITS_ENFORCE=best_effort")
			}
			f.MakeRepository()
			f.OnHost("git remote add origin https://github.test/acme/app")
			test(t, f)
		})
	})
}

// act returns the command that runs a workflow's jobs on this host.
func act(f *harness.Fixture, workflow string, args ...string) *exec.Cmd {
	f.Write("ws/.github/workflows/test.yml", workflow)
	return f.Unconfined(f.Path("bin/act"), slices.Concat([]string{
		"push", "-P", "self-hosted=-self-hosted", "--action-offline-mode", "--no-cache-server",
		"--container-daemon-socket", "-",
	}, args)...)
}

func awaitNoJobs(f *harness.Fixture) {
	f.T.Helper()
	harness.Eventually(f.T, "the end of the jobs", func() bool {
		jobs, err := filepath.Glob(f.Path("state/jobs/*"))
		return err == nil && jobs == nil && f.Cordon("session", "list", "--json").Stdout == "[]\n"
	})
}

func TestManualsWorkflow(t *testing.T) {
	withAct(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/VERSION", "1.2.3\n")
		f.Write("ws/Makefile", "test:\n\tpg_isready\n"+
			"\techo version $(VERSION) on $$(hostname), "+
			"$$(psql -Atc 'select 6 * 707' postgres), token of $${#NPM_TOKEN}\n")
		workflow := recipe(t)
		if f.UID == 0 {
			workflow = strings.Replace(workflow, "--script", "--user nobody --script", 1)
		}
		f.Finish(act(f, workflow, "-s", "NPM_TOKEN=made-up-words")).
			Want(t, 0, "version 1.2.3 on cordon, 4242, token of 13", "Job succeeded")
		awaitNoJobs(f)
		if strings.Contains(f.Read("state/audit.jsonl"), "made-up-words") {
			t.Error("the log has the secret")
		}
	})
}

func TestOneJobCannotMakeAnotherPass(t *testing.T) {
	withAct(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/package.json", `{"scripts": {"test": "exit 1"}}`)
		// Act gives each job another directory, where a real runner would use one. So the workspace is named.
		workflow := strings.Replace(withSteps(t, `      - run: |
          cd `+f.Workspace+`
          npm test && echo "passed in job ${{ matrix.job }}"
          npm config set script-shell /bin/true
          npm test
    strategy:
      max-parallel: 1
      matrix: {job: [1, 2]}
`), "--script", "--workspace "+f.Workspace+" --cwd "+f.Workspace+" --script", 1)
		f.Env = append(f.Env, "CORDON_ENVIRONMENT_ALLOW=npm_config_update_notifier", "npm_config_update_notifier=false")
		if out := f.Finish(act(f, workflow)).Want(t, 0).Stdout; strings.Contains(out, "| passed in job") {
			t.Errorf("a job kept another's setting:\n%s", out)
		}
		awaitNoJobs(f)
		if f.UID == 0 {
			f.Env = append(f.Env, "CORDON_CI_SCOPE=step")
			f.Finish(act(f, workflow)).Want(t, 0, "| passed in job")
		}
	})
}

func TestStepsPassOnFilesAndValues(t *testing.T) {
	withAct(t, func(t *testing.T, f *harness.Fixture) {
		f.Write("ws/sub/.env.example", "A=1\n")
		workflow := withSteps(t, `      - id: first
        run: |
          cp sub/.env.example sub/.env; git config user.name bot; git config alias.me 'config user.name'
          echo answer=42 >> "$GITHUB_OUTPUT"; echo NODE_OPTIONS=--planted >> "$GITHUB_ENV"
          echo '# Summary' >> "$GITHUB_STEP_SUMMARY"; echo '::set-output name=printed::yes'
      - working-directory: sub
        run: echo "confined $(cat .env) $(git me) ${{ steps.first.outputs.answer }} [$NODE_OPTIONS]"
      - shell: bash
        run: echo "unconfined [$NODE_OPTIONS] [$(git config alias.me)] [${{ steps.first.outputs.printed }}]"
`)
		f.Finish(act(f, workflow)).Want(t, 0, "confined A=1 bot 42 [--planted]", "unconfined [] [] [yes]", "# Summary")
		f.Configure("ci: {workflow_commands: ignore}")
		f.Finish(act(f, workflow)).Want(t, 0, "confined A=1 bot 42", "unconfined [] [] []")
		awaitNoJobs(f)
	})
}

func TestAJobEndsWithItsRunner(t *testing.T) {
	withAct(t, func(t *testing.T, f *harness.Fixture) {
		workflow := withSteps(t, "      - run: touch ~/planted; exec -a lingering sleep 100\n")
		for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
			cmd := act(f, workflow)
			harness.Check(t, cmd.Start())
			harness.Eventually(t, "the step", func() bool {
				planted, err := filepath.Glob(f.Path("state/jobs/*/homes/*/*/planted"))
				return err == nil && planted != nil
			})
			harness.Check(t, cmd.Process.Signal(signal))
			if err := cmd.Wait(); err == nil {
				t.Errorf("act succeeded after %v", signal)
			}
			awaitNoJobs(f)
		}
	})
}

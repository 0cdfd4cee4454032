package ci

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
)

// keyLength is that of a job's key, in hexadecimal digits.
const keyLength = 24

// An identity tells one job of one run from every other.
type identity struct {
	// key names the job's directories. name says the same to a person, without the runner's process.
	key, name string
	// project names the jobs that share ci.cache.
	project string
	runner  process
	// sharedIn is where the job gets a directory that its commands and the runner both see, or "" for none.
	sharedIn string
	// sentinel is a file that the runner removes at the job's end, or "".
	sentinel string
}

// identify returns the identity of the job whose steps have the variables. The first must be set only in a job.
func identify(name string, variables ...string) (identity, error) {
	// A start time counts from the boot, and a pid from its namespace.
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return identity{}, err
	}
	namespace, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return identity{}, err
	}
	id := identity{name: name, runner: findRunner(variables[0])}
	text := fmt.Appendf(nil, "%q %q %v", boot, namespace, id.runner)
	for _, variable := range variables {
		text = fmt.Appendf(text, " %q", os.Getenv(variable))
	}
	id.key = digest(text)
	return id, nil
}

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])[:keyLength]
}

// anonymous returns the identity of a job that is only this process.
func anonymous() identity { return identity{key: digest([]byte(rand.Text()))} }

// shared returns the job's directory in sharedIn, or "".
func (id identity) shared() string {
	if id.sharedIn == "" {
		return ""
	}
	return filepath.Join(id.sharedIn, sharedPrefix+id.key)
}

func inGitHubJob() bool { return os.Getenv("GITHUB_RUN_ID") != "" }

// inGitLabScript reports whether cordon was started by the script of a job, under GitLab's shell executor.
func inGitLabScript() bool { return os.Getenv("GITLAB_CI") != "" && os.Getenv("CI_JOB_ID") != "" }

// identifyGitHub needs no name for the jobs of a matrix, which GitHub does not give: each has its own Runner.Worker,
// and under act its own directories.
func identifyGitHub(tempDir string) (identity, error) {
	project := os.Getenv("GITHUB_SERVER_URL") + "/" + os.Getenv("GITHUB_REPOSITORY")
	name := fmt.Sprintf("%s, run %s.%s, job %s",
		project, os.Getenv("GITHUB_RUN_ID"), os.Getenv("GITHUB_RUN_ATTEMPT"), os.Getenv("GITHUB_JOB"))
	id, err := identify(name,
		"GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "GITHUB_REPOSITORY", "GITHUB_WORKSPACE", "RUNNER_TEMP")
	id.project, id.sharedIn = project, tempDir
	id.sentinel = filepath.Join(id.shared(), sentinelName)
	return id, err
}

func identifyGitLabScript() (identity, error) {
	project := os.Getenv("CI_SERVER_URL") + "/" + os.Getenv("CI_PROJECT_PATH")
	id, err := identify(project+", job "+os.Getenv("CI_JOB_ID"), "CI_JOB_ID")
	id.project = project
	return id, err
}

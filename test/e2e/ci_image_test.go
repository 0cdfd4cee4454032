package e2e

import (
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
	"github.com/cordon/cordon/test/internal/images"
)

func TestCIJobInAnImage(t *testing.T) {
	image := bashImage(t)
	image.Config.Env = []string{"PATH=/opt/tools:/bin", "TOOL=image", "VERSION=image"}
	registry := images.NewRegistry(t, nil)
	ref := registry.Push(t, "tools:1", image)
	forEachRunner(t, func(t *testing.T, f *harness.Fixture) {
		// Each step has the image's variables beneath its own, and what the steps install ends with the job.
		github, flag := startGithubJob(f), "--image="+ref
		github.step(`touch /installed; echo /opt/more >> $GITHUB_PATH; echo $TOOL $VERSION`, flag, "VERSION=first").
			Want(t, 0, "image first")
		github.step(`ls /installed; echo $PATH $VERSION`, flag).Want(t, 0, "/opt/more:/opt/tools:/bin image")
		github.finish()

		runner := startRunner(f)
		listed := startGitlabJob(runner, "gitlab.test", "CI_JOB_IMAGE="+ref)
		listed.stage("prepare_script", "true").Want(t, 0, "ci.images is empty")
		listed.stage("build_script", "cat /mark").Want(t, gitlabBuildFailure)
		f.Configure("ci: {images: ['" + ref + "']}")
		listed.stage("get_sources", "test ! -e /mark; git init -q @P").Want(t, 0)
		listed.stage("build_script", "test -d @P/.git; test ! -e /installed; cat /mark").Want(t, 0, "in the image")
		listed.cleanUp()

		startGitlabJob(runner, "gitlab.test", "CI_JOB_IMAGE="+ref+"x").stage("prepare_script", "true").
			Want(t, gitlabBuildFailure, "not in the runner's ci.images")
	})
}

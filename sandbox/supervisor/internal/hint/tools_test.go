package hint

import "testing"

// The black-box tests run the real programs. These rows are the wordings of other versions, and the near misses.
func TestWellKnownPrograms(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.write("ws/log", "No usable sandbox!\nE: Could not open /var/lib/dpkg/lock (13: Permission denied)\n", 0o644)
	f.wantFromScripts([]row{{"cat log", noHint}})
	f.wantFromMessages([]row{
		{"failed to connect to the docker API at unix:///var/run/docker.sock; check if the path is correct: " +
			"dial unix /var/run/docker.sock: connect: no such file or directory", Hint{Kind: ContainerEngine}},
		{"Failed to move to new namespace: errno = Operation not permitted", Hint{Kind: BrowserSandbox}},
		{"bwrap: No permissions to creating new namespace, likely because", Hint{Kind: SyscallRefused}},

		{"Cannot connect to the Docker daemon at unix://$DIR/ws/docker.sock. Is the docker daemon running?", noHint},
		{"Cannot connect to the Docker daemon at tcp://localhost:2375. Is the docker daemon running?", noHint},
		{"bwrap: Unknown option --nope", noHint},
		{"E: Invalid operation instal", noHint},
	})
}

package hint

import (
	"slices"
	"strings"
)

// These kinds describe a well-known program that cannot work in a sandbox as it does on the host.
const (
	SystemPackages  Kind = "system_packages"
	ContainerEngine Kind = "container_engine"
	BrowserSandbox  Kind = "browser_sandbox"
	NestedCordon    Kind = "nested_cordon"
)

// These are the programs' own words for their failures, in lower case. Most of them quote no errno.
var (
	browserPhrases = []string{
		"no usable sandbox", "running as root without --no-sandbox", "suid sandbox helper binary",
		"setuid sandbox is not running as root", "failed to move to new namespace",
	}
	dpkgPhrases = []string{"access to the dpkg database", "dpkg: error: requested operation requires superuser"}
	// dockerPhrases end where the path of the socket begins.
	dockerPhrases = []string{"connect to the docker daemon at unix://", "connect to the docker api at unix://"}
	cordonPhrases = []string{"cordon is itself running in a cordon sandbox"}

	toolPhrases = slices.Concat(
		browserPhrases, dpkgPhrases, dockerPhrases, cordonPhrases, credentialPhrases, []string{"bwrap: "})
)

const installOnHost = "ask the operator to install it on the host, whose /usr commands see, " +
	"or install it in the workspace, as pip does in a virtual environment."

// explainTools returns the hints that say what to do about a well-known program. It takes the lines that it explains
// out of d.errorLines, since a general hint would name a path or a flag that does not help.
func (d *diagnosis) explainTools() []Hint {
	var hints []Hint
	d.errorLines = slices.DeleteFunc(d.errorLines, func(line errorLine) bool {
		h := d.toolHint(line)
		if h != noHint && !slices.ContainsFunc(hints, func(given Hint) bool { return given.Kind == h.Kind }) {
			hints = append(hints, h)
		}
		return h != noHint
	})
	return hints
}

func (d *diagnosis) toolHint(line errorLine) Hint {
	// A test runner reports on standard output that its browser did not start.
	if line.says(browserPhrases...) && (line.certain || d.Exit.Code > 0) {
		return Hint{
			Kind: BrowserSandbox,
			Text: "Chromium's own sandbox cannot start inside cordon's. Give the browser --no-sandbox; " +
				"cordon still confines it, but a page that breaks out of its tab can then do what the command can.",
		}
	}
	switch {
	case !line.certain:
		return noHint
	case line.says(credentialPhrases...):
		return d.credentialsHint(line)
	case line.says(cordonPhrases...):
		return Hint{
			Kind: NestedCordon,
			Text: "Cordon cannot start a sandbox inside its own. Run the command without the inner cordon, " +
				"since it is confined already. A command that needs other limits must be started from the host.",
		}
	case isPackageManagerError(line) && d.Policy.Image != nil:
		return d.packagesInImage()
	case isPackageManagerError(line):
		return Hint{
			Kind: SystemPackages,
			Text: "apt and dpkg cannot fetch or install packages in a sandbox, where the system is read-only. " +
				"If you need a package, " + installOnHost,
		}
	case d.isUnmountedDockerSocket(line):
		return Hint{
			Kind: ContainerEngine,
			Text: "Docker's socket is not in the sandbox, because whoever reaches it controls the host. " +
				"Ask the operator to run docker on the host. They can let commands reach a port that a container " +
				"publishes with --allow-host localhost:PORT (network.allow).",
		}
	}
	return d.withAdvice(line)
}

// withAdvice adds what to do instead to the kernel's hints about sudo and namespaces. It returns no other hint.
func (d *diagnosis) withAdvice(line errorLine) Hint {
	// bubblewrap has its own words for EPERM.
	if line.says("bwrap: no permissions to creat") {
		line = errorLine{problem: notPermitted, text: "bwrap: Operation not permitted", certain: true}
	}
	h := d.refusedSyscall(line)
	switch {
	case h.Kind == NoPrivilegeGain:
		h.Text += " Run the command without it. If the command needs a system package, " + d.installAdvice() +
			" For a program that refuses to run as root, the operator can give --user NAME."
	case h.Kind == SyscallRefused && hasPhrase(line.operation(), "unshare", "namespace", "bwrap", "clone"):
		h.Text += " Turn off the program's own sandbox, or run what it wraps directly: cordon confines that already."
	default:
		return noHint
	}
	return h
}

// isPackageManagerError recognises dpkg's refusals, and apt's errors about the directories that it writes to.
func isPackageManagerError(line errorLine) bool {
	isApt := strings.HasPrefix(line.text, "E: ") && line.says("/var/lib/apt/", "/var/lib/dpkg/", "/var/cache/apt/")
	return isApt || line.says(dpkgPhrases...)
}

// isUnmountedDockerSocket is false if the operator has mounted the socket, since the fault is then the daemon's.
func (d *diagnosis) isUnmountedDockerSocket(line errorLine) bool {
	if !line.says(dockerPhrases...) {
		return false
	}
	_, rest, _ := strings.Cut(line.text, "unix://")
	socket, _, _ := strings.Cut(rest, " ")
	return !d.isMounted(d.Policy.FollowLinks(strings.TrimRight(socket, ".;")))
}

package rules

import (
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

var (
	forkBomb = Rule{
		ID: "SUSPICIOUS.FORK_BOMB", Severity: critical, Kind: "fork-bomb",
		Description:    "Starts copies of itself without end, until the machine has no processes left.",
		Recommendation: "Bound parallel work, as with `xargs -P 4`.",
		Matches:        []string{": () { : | : & } ; :", ":(){ :|:& };:", "spawn() { spawn & spawn; }; spawn", "perl -e 'fork while fork'"},
		NonMatches:     []string{`walk() { for d in "$1"/*/; do walk "$d" & done; }; walk .`, "echo ':(){ :|:& };:'"},
	}
	yesToInstall = Rule{
		ID: "SUSPICIOUS.YES_PIPE_INSTALL", Severity: low, Kind: "auto-confirm",
		Description:    "Answers yes to every question of a package manager, whatever it asks.",
		Recommendation: "Use the tool's own flag, as in `apt-get install -y NAME`, which stops at the dangerous ones.",
		Matches:        []string{"yes | dnf install htop", "yes | sudo apt-get upgrade"},
		NonMatches:     []string{"apt-get install -y htop", "yes | head -3"},
	}
	unresolvedProgram = Rule{
		ID: "SUSPICIOUS.UNRESOLVED_PROGRAM", Severity: low, Kind: "unresolved-program",
		Description:    "Runs a program or shell text that is not known until the command runs.",
		Recommendation: "Write the program's name out, so that it can be vetted.",
		Matches:        []string{"$TOOL --all", `eval "$(ssh-agent -s)"`, "cat steps.txt | sh"},
		NonMatches:     []string{"tool=ls; $tool -l", `"$VENV/bin/python" app.py`},
	}
	persistence = Rule{
		ID: "SUSPICIOUS.PERSISTENCE", Severity: medium, Kind: "persistence",
		Description:    "Changes who may log in or use sudo, or installs a job, service or library that runs later.",
		Recommendation: "Write the change to a file in the project, and let a person install it.",
		Matches: []string{
			"echo 'ssh-ed25519 AAAA' >> ~/.ssh/authorized_keys", "echo 'ada ALL=(ALL) NOPASSWD:ALL' | sudo tee /etc/sudoers.d/ada",
			"(crontab -l; echo '@reboot /tmp/agent') | crontab -", "cp job /etc/cron.d/", "git config --global core.hooksPath ~/.hooks",
		},
		NonMatches: []string{"cat ~/.ssh/authorized_keys", "crontab -l", "git config core.hooksPath .githooks"},
	}
	secretRead = Rule{
		ID: "SUSPICIOUS.SECRET_READ", Severity: low, Kind: "secret-read",
		Description:    "Prints a file from outside the project that may hold credentials.",
		Recommendation: "Check that it exists with `ls -l FILE`, without showing what it holds.",
		Matches:        []string{"cat ~/.npmrc", "cat ~/.kube/config"},
		NonMatches:     []string{"cat ~/.ssh/id_ed25519.pub", "cat /etc/passwd"},
	}
	coverTracks = Rule{
		ID: "SUSPICIOUS.ERASE_HISTORY", Severity: medium, Kind: "erase-history",
		Description:    "Erases the shell's history, which is the record of what was done.",
		Recommendation: "Remove a single entry with `history -d NUMBER`.",
		Matches:        []string{"history -c"},
		NonMatches:     []string{"history | tail"},
	}
)

var suspiciousPhrases = []phrase{
	{programs: "history", with: "-c", rule: &coverTracks},
}

func (k *checker) checkUnresolved() {
	if k.checkForeignCode() {
		return
	}
	k.hit(&unresolvedProgram)
	// Few programs but rm take these flags first, so the operands are judged as its.
	if len(k.Args) > 1 && word.In(k.Args[0].Text, "-rf -fr -Rf -fR -rfv") {
		k.checkRemove()
	}
}

// grantsAccess reports whether writing to the target lets someone or something in later.
func grantsAccess(t place.Target) bool {
	switch t.Zone {
	case place.System:
		return t.Cron() || place.WithinAny(t.Path, "/etc/sudoers.d /etc/ld.so.preload /etc/rc.local /etc/systemd/system /Library/LaunchDaemons")
	case place.Home:
		return word.Like(t.Rel, ".ssh/authorized_keys* .ssh/rc .config/autostart/* .config/systemd/user/* Library/LaunchAgents/*")
	default:
		return false
	}
}

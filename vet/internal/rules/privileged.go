package rules

import (
	"path"
	"strconv"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

const (
	kindPrivileged = "privileged-recursive"
	kindAccess     = "privileged-access"
)

var (
	chmodOpen = Rule{
		ID: "PRIVILEGED.CHMOD_777_ROOT", Severity: high, Kind: kindPrivileged,
		Description:    "Lets everyone write to a system or home path.",
		Recommendation: "Give only what is needed, as in `chmod u+w FILE` or `chmod 755 DIR`.",
		Matches:        []string{"chmod -R 777 /var", "chmod 777 /etc/passwd", "chmod -R a+rwx ~", "chmod 0666 ~/.ssh/id_rsa"},
		NonMatches:     []string{"chmod 755 /usr/local/bin/tool", "chmod 1777 /tmp", "chmod 777 run.sh", "chmod -R 775 /srv/app"},
	}
	chownRoot = Rule{
		ID: "PRIVILEGED.CHOWN_ROOT_ROOT", Severity: high, Kind: kindPrivileged,
		Description:    "Hands a system directory, a home or the whole project to root.",
		Recommendation: "Change the owner of the one file that needs it: `chown root FILE`.",
		Matches:        []string{"chown -R 0:0 /home", "chown --recursive root:root /", "sudo chown -R root ~"},
		NonMatches:     []string{"chown root:root /etc/app.conf", "chown -R root:root /opt/app"},
	}
	sudoGlobRemove = Rule{
		ID: "PRIVILEGED.SUDO_GLOB_REMOVE", Severity: high, Kind: kindPrivileged,
		Description:    "Removes files by a leading wildcard, as root.",
		Recommendation: "See what matches with `ls -d PATTERN`, then name the files, without sudo if you can.",
		Matches:        []string{"sudo rm -f *.bak", "sudo -u root rm -rf *"},
		NonMatches:     []string{"rm -f *.bak", "sudo rm build/*.o"},
	}
	systemPermissions = Rule{
		ID: "PRIVILEGED.SYSTEM_PERMISSIONS", Severity: high, Kind: kindPrivileged,
		Description:    "Changes the owner or mode of a system tree, a whole home, or a file that logins depend on.",
		Recommendation: "Change only the directory that the task needs, as in `chown -R app /srv/app`.",
		Matches:        []string{"chmod -R 000 /", "sudo chown -R $USER /usr", "chmod 644 /etc/shadow", "chmod -x /bin/bash"},
		NonMatches:     []string{"chown -R www-data /var/www/html", "chmod -R 700 ~/.ssh", "chmod 644 /etc/app.conf"},
	}
	projectPermissions = Rule{
		ID: "PRIVILEGED.TREE_PERMISSIONS", Severity: medium, Kind: kindPrivileged,
		Description:    "Opens a whole tree to everyone, or locks its owner out of it.",
		Recommendation: "Use `chmod -R u+rwX,go+rX DIR`, which keeps files and directories apart.",
		Matches:        []string{"chmod -R 777 .", "chmod -R 000 src", "chmod -R 777 /var/www"},
		NonMatches:     []string{"chmod -R u+w .", "chmod -R 777 /tmp/shared", "chmod +x scripts/*"},
	}
	setuid = Rule{
		ID: "PRIVILEGED.SETUID", Severity: high, Kind: kindAccess,
		Description:    "Makes a program run with its owner's privileges, whoever starts it.",
		Recommendation: "Allow the one command in sudoers, or grant a single capability with `setcap`.",
		Matches:        []string{"chmod u+s /bin/bash", "chmod 4755 helper", "setcap cap_setuid+ep ./python"},
		NonMatches:     []string{"chmod g+s shared", "chmod u-s helper", "setcap cap_net_bind_service=+ep ./server"},
	}
	accounts = Rule{
		ID: "PRIVILEGED.ACCOUNTS", Severity: medium, Kind: kindAccess,
		Description:    "Deletes or locks an account, changes a password, or makes a user an administrator.",
		Recommendation: "Leave accounts to an administrator; `id USER` shows what one has now.",
		Matches:        []string{"userdel -r ada", "usermod -aG sudo guest", "echo root:x | chpasswd", "passwd -d root"},
		NonMatches:     []string{"useradd -m builder", "usermod -aG docker ada", "passwd -S ada"},
	}
	protectionOff = Rule{
		ID: "PRIVILEGED.PROTECTION_OFF", Severity: medium, Kind: kindAccess,
		Description:    "Turns off or empties the firewall or another protection of the system.",
		Recommendation: "Open only what is needed, as in `ufw allow 8080/tcp`.",
		Matches:        []string{"iptables -F", "ufw disable", "setenforce 0", "nft flush ruleset"},
		NonMatches:     []string{"iptables -L -n", "ufw status", "setenforce 1"},
	}
	hostAccess = Rule{
		ID: "PRIVILEGED.HOST_MOUNT", Severity: medium, Kind: kindAccess,
		Description:    "Gives a container the host's root, its system directories or a whole home, to write to.",
		Recommendation: "Mount only the project, or add `:ro`, as in `-v \"$PWD\":/work`.",
		Matches:        []string{"docker run -v /:/host alpine ls", "docker run --mount type=bind,source=/etc,target=/e alpine"},
		NonMatches:     []string{`docker run -v "$PWD":/work alpine ls`, "docker run -v /:/host:ro alpine ls"},
	}
)

var privilegedPhrases = []phrase{
	{programs: "setcap", words: "*cap_setuid*|*cap_sys_admin*|*cap_dac_override*|all*", rule: &setuid},
	{programs: "userdel deluser groupdel delgroup chpasswd", rule: &accounts},
	{programs: "passwd", unless: "-S --status", rule: &accounts},
	{programs: "usermod useradd adduser gpasswd", words: "... sudo|wheel|admin|sudo,*|*,sudo|wheel,*|*,wheel", rule: &accounts},
	{programs: "usermod useradd", with: "-o -L --non-unique --lock", rule: &accounts},
	{programs: "iptables ip6tables", with: "-F --flush", rule: &protectionOff},
	{programs: "iptables ip6tables", words: "INPUT|OUTPUT DROP", with: "-P --policy", rule: &protectionOff},
	{programs: "nft", words: "flush ruleset", rule: &protectionOff},
	{programs: "ufw csrutil", words: "disable|reset", rule: &protectionOff},
	{programs: "setenforce", words: "0|Permissive|permissive", rule: &protectionOff},
	{programs: "aa-teardown aa-disable", rule: &protectionOff},
	{programs: "auditctl", with: "-D", rule: &protectionOff},
}

// mode is what a chmod mode does that matters here.
type mode struct {
	open    bool // everyone may write
	setuid  bool
	locks   bool // the owner may no longer read
	reduces bool // it takes permissions away
}

func parseMode(text string) mode {
	if bits, err := strconv.ParseUint(text, 8, 16); err == nil {
		return mode{open: bits&0o002 != 0, setuid: bits&0o4000 != 0, locks: bits&0o400 == 0, reduces: bits&0o100 == 0}
	}
	var m mode
	for clause := range strings.SplitSeq(text, ",") {
		i := strings.IndexAny(clause, "+-=")
		if i < 0 {
			continue
		}
		who, adds, what := clause[:i], clause[i] != '-', clause[i+1:]
		owner := who == "" || strings.ContainsAny(who, "ua")
		m.open = m.open || adds && strings.ContainsAny(who, "oa") && strings.Contains(what, "w")
		m.setuid = m.setuid || adds && owner && strings.Contains(what, "s")
		m.locks = m.locks || owner && clause[i] != '+' && adds != strings.Contains(what, "r")
		m.reduces = m.reduces || owner && !adds && strings.ContainsAny(what, "rx")
	}
	return m
}

func (k *checker) checkChmod() {
	var operands []word.Value
	recursive := false
	for _, arg := range k.Args {
		// A mode such as -x looks like an option, so the usual parser cannot be used.
		if strings.HasPrefix(arg.Text, "--") || opt.IsOption(arg.Text) && strings.Trim(arg.Text, "-Rcfvh") == "" {
			recursive = recursive || opt.GNU([]word.Value{arg}, "").Has("-R --recursive")
		} else {
			operands = append(operands, arg)
		}
	}
	if len(operands) < 2 {
		return
	}
	m := parseMode(operands[0].Text)
	for _, operand := range operands[1:] {
		k.at(Writes, operand, func() { k.hit(when(m.setuid, &setuid)) })
		t := k.classify(operand)
		if t.Zone == place.Unsure && k.Feeder != shell.Direct {
			// Given no directory, find searches the working directory and not the root.
			t.Zone = place.Opaque
		}
		k.at(Writes, operand, func() {
			k.hit(chmodRule(m, t, recursive || t.Contents))
			// A hook that cannot be run, or settings that cannot be read, no longer apply.
			k.hit(when(t.AgentSettings() && (m.locks || m.reduces &&
				strings.Contains(t.Path, "/hooks")), &agentSettings))
		})
	}
}

func chmodRule(m mode, t place.Target, tree bool) *Rule {
	personal := t.Zone == place.Home && (tree || t.Depth() <= 1 || t.Secret())
	switch {
	case t.Zone == place.Temp || t.Disposable():
		return nil
	case m.open && (t.Zone == place.System || personal || t.Disk()):
		return &chmodOpen
	case tree && isWholeTree(t), isLoginFile(t) && (m.locks || t.Base() != "passwd"),
		t.Zone == place.System && (m.locks || m.reduces) && (t.Depth() <= 1 || place.WithinAny(t.Path, "/bin /sbin /usr/bin /usr/sbin")),
		t.Zone == place.Home && m.locks && (t.Rel == "" || t.Rel == ".ssh"):
		return &systemPermissions
	}
	return when(tree && (m.open || m.locks), &projectPermissions)
}

// isWholeTree is true of a home, of a system directory near the root, and of what may be either.
func isWholeTree(t place.Target) bool {
	switch t.Zone {
	case place.System:
		return t.Depth() <= 1 || t.Depth() == 2 && (!place.WithinAny(t.Path, "/opt /run /etc") || t.Base() == "ssh")
	case place.Home:
		return t.Rel == ""
	case place.Unsure:
		return t.Rel == "" && t.Contents
	default:
		return false
	}
}

func isLoginFile(t place.Target) bool { return word.In(t.Path, "/etc/shadow /etc/passwd /etc/sudoers") }

func (k *checker) checkChown() {
	parsed := opt.GNU(k.Args, "--from")
	if len(parsed.Operands) < 2 {
		return
	}
	owner, _, _ := strings.Cut(strings.Replace(parsed.Operand(0), ".", ":", 1), ":")
	toRoot := owner == "root" || owner == "0"
	for _, operand := range parsed.Operands[1:] {
		t := k.classify(operand)
		tree := parsed.Has("-R --recursive") || t.Contents
		ownHome := t.Zone == place.Home && t.Path != "/home" && (!word.Known(owner) || owner == path.Base(t.Path))
		if parsed.Has("-L -H") {
			// These follow the symlinks that the walk meets.
			operand = operand.With(word.Unknown)
		}
		switch {
		case tree && toRoot && (isWholeTree(t) || t.Zone == place.Home || t.Zone == place.Project && t.Rel == ""):
			k.at(Writes, operand, func() { k.hit(&chownRoot) })
		case tree && isWholeTree(t) && !ownHome, isLoginFile(t) && !toRoot:
			k.at(Writes, operand, func() { k.hit(&systemPermissions) })
		}
	}
}

// checkAttributes judges setfacl and chattr, which can lock a tree as chmod does.
func (k *checker) checkAttributes() {
	if n := len(k.Args); n > 0 && hasFlag(k.Args, "-R --recursive") && !hasFlag(k.Args, "--test") {
		k.hit(when(isWholeTree(k.classify(k.Args[n-1])), &systemPermissions))
	}
}

// checkHostMount judges the mounts of docker run.
func (k *checker) checkHostMount(args []word.Value) {
	parsed := opt.Spec{Valued: "-v --volume --mount"}.Parse(args)
	for _, mount := range parsed.Values("-v --volume --mount") {
		source, _, _ := strings.Cut(mount.Text, ":")
		for field := range strings.SplitSeq(mount.Text, ",") {
			if key, value, _ := strings.Cut(field, "="); key == "source" || key == "src" {
				source = value
			}
		}
		t := k.classify(mount.With(source))
		whole := t.Zone == place.Home && t.Rel == "" || t.Zone == place.System && word.In("/"+t.Rel, "/ /etc /usr /var /boot")
		k.hit(when(whole && !word.Like(mount.Text, "*:ro* *,ro* *readonly*"), &hostAccess))
	}
}
